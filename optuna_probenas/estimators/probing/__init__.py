"""The probing tasks of Fan and Yang (CVPR 2026), and the short trainings that use them."""
