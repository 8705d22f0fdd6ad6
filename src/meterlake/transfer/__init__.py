"""Files in from sources, and out to destinations: folders, FTP, FTPS, SFTP and S3."""
