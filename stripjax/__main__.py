import sys

from stripjax.cli.main import main

sys.exit(main())
