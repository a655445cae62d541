"""The forms that data comes in, and how it is cut into batches."""
