"""Write an ONNX bundle and build its TensorRT engines. The same as `damenet export`."""

from damenet.cli.main import run_command

if __name__ == "__main__":
    raise SystemExit(run_command("export"))
