"""One module or folder for each feature that spans both Redis and the database."""
