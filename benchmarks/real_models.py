"""Public models in the forms that people ship, each made a case by one `add`. It needs torch and transformers."""

from pathlib import Path

from benchmarks.measure import Bench, show, timed

TARGETS = ("llvm", "llvm-fast")
# For each case: its model, and the other words of its `add`.
CASES = {
    "resnet18": ("resnet18.pt2", "--target=torch"),
    "vit": ("vit.pt2", "--target=torch"),
    "whisper_encoder": ("whisper_encoder.pt2", "--target=torch"),
    "distilgpt2": ("distilgpt2.onnx", "--target=onnxruntime", "--decode=16"),
    "minilm_quantized": (
        "minilm_quantized.onnx",
        "--target=onnxruntime",
        "--against={exports}/minilm.onnx",
        "--cosine=0.9",
    ),
    "piper": ("piper.onnx", "--target=onnxruntime"),
}


def main(bench: Bench) -> None:
    exports, root = bench.suites / "exports", bench.new_folder()
    if not (exports / "whisper_encoder.pt2").exists():
        timed("-m", "benchmarks.exports", exports)
    for name, (model, *words) in CASES.items():
        _add(exports / model, root / name, *(word.format(exports=exports) for word in words))
    options = ("--allow-code", "--cache-dir", bench.new_folder(), *(f"--target={target}" for target in TARGETS))
    results = {(r["case"], r["target"]): r for r in bench.run(root, *options, green=False).report["results"]}
    rows = [
        [name, *(f"{results[name, t]['status']} {results[name, t]['message'][:120]}" for t in TARGETS)]
        for name in CASES
    ]
    show(["real_models", *TARGETS], rows)

    decoder, short = exports / "distilgpt2.onnx", bench.new_folder() / "short"
    _add(decoder, short, "--target=onnxruntime", "--decode=2")
    rows = []
    for target in TARGETS:
        two, sixteen = (
            bench.run(case, "--target", target, "--cache-dir", bench.new_folder())
            for case in (short, root / "distilgpt2")
        )
        warm = bench.run(root / "distilgpt2", "--target", target, *options[:3])
        memory = f"{sixteen.peak_bytes / 1e9:.2f} GB, {sixteen.peak_bytes / decoder.stat().st_size:.1f}x"
        cold = [f"{two.seconds:.1f} s", f"{sixteen.seconds:.1f} s, {sixteen.seconds / two.seconds:.1f}x"]
        rows.append([target, *cold, f"{warm.seconds:.1f} s", memory])
    show(
        ["distilgpt2", "2 steps, cold", "16 steps, cold", "warm", "peak memory with the engine, over the weights"], rows
    )


def _add(model: Path, case: Path, *words: str) -> None:
    timed("-m", "harness", "add", model, case, "--link", "--npy", "--allow-code", *words)
