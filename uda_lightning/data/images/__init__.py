"""Images: the reader, preparation, cached features and the DataModule."""
