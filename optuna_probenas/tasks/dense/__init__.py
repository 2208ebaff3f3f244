"""Code shared by the dense prediction tasks, whose head reads each location of a feature map."""
