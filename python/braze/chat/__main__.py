import sys

from braze.chat import main

sys.exit(main())
