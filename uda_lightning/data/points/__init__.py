"""Point clouds: readers, preparation and the DataModule."""
