"""Scenes: sweeps, rooms and survey tiles, which keep their scale and are labelled a tile at a time."""
