import sys

from betheopt.cli import main

sys.exit(main())
