"""Files and folders in S3-compatible storage."""
