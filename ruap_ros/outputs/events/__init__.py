"""The output files of `ruap events`: the table, the page, thumbnails, clips and bags."""
