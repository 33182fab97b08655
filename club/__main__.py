from club.cli.main import club

club()
