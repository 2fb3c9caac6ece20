"""The output: encoded images, tar shards, the manifest and outside readers' index files."""
