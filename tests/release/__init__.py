"""What users stored with a release must open in every later one.

Each folder here holds what one release's own code wrote, and make.py makes one. Never edit a
folder: a new release adds its own, with only the cases that earlier ones lack. Two releases
call themselves 0.1.0: commit bd13a22 made 0.1.0/, and commit 1ed8c3e made 0.1.0-1ed8c3e/.
The tests use only the commands and the public names.
"""
