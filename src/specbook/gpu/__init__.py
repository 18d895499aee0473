"""All that only an accelerator needs: skip it at first. Its doors are `backend` and `launcher`."""
