"""Presentation of results: the HTML reports, the dashboard, terminal tables and progress bars.

No module in this package imports PyTorch.
"""
