"""The Mamba family: isotropic networks of selective-scan and MLP-Mixer blocks."""
