"""The built-in methods, one a file. Each uses only the public API, so a copy of any file is a working plug-in."""
