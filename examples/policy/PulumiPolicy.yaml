description: A pool that borrows GPUs must have a way to give them back.
version: 1.0.0
runtime:
  name: python
  options:
    virtualenv: venv
