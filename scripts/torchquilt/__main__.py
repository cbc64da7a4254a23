"""`python -m torchquilt`."""

from torchquilt.cli import main

raise SystemExit(main())
