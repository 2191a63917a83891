"""Presets: the published benchmarks, and the demo, as a few lines over the DataModules for users' folders."""
