"""Storage backends: the local file system and S3."""
