"""The options, declared once, and the project file that can hold them."""
