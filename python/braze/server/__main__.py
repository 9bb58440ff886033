import sys

from braze.server import main

sys.exit(main())
