"""Restore a camera, a video, a photo or a folder. The same as `damenet stream`."""

from damenet.cli.main import run_command

if __name__ == "__main__":
    raise SystemExit(run_command("stream"))
