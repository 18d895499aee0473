"""All that only a GPU needs: skip it at first. Its doors are `picker` and `launcher`."""
