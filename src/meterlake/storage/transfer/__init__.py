"""Lists, fetches and sends files on other systems: folders, FTP, SFTP and S3."""
