"""Import from and export to the file formats and directory layouts of other datasets."""
