"""What users stored with a release must open in every later one.

Each folder here holds what one release's own code wrote, and make.py makes one. Never edit a
folder: a new release adds its own. The tests use only the commands and the public names.
"""
