"""Reports, profiles and `verify`."""
