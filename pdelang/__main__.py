from pdelang.cli import main

raise SystemExit(main())
