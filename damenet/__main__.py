"""`python -m damenet`, which `accelerate launch -m damenet` needs."""

from damenet.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
