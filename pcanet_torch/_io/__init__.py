"""What both packages read and write: files, tables, images, reports and the terminal."""
