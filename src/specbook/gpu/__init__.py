"""All that only an accelerator needs. On a CPU none of it runs, so a first reading can skip it.

`launcher.py` is its door into a model's passes, and `backend.py` is its door into the loop.
"""
