"""The catalogue's steps: folders in, a folder out."""
