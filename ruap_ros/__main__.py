"""`python -m ruap_ros` is `ruap`."""

from ruap_ros.cli.main import main

main()
