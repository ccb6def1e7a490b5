"""`make bench`: every benchmark in turn. Run nothing else meanwhile."""

import argparse
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gpu", action="store_true", help="measure the GPU path instead")
parser.add_argument("--cap", default="600", help="seconds that a peer gets to learn the envelope")
for name in (FOLDERS := ("vessels", "salt", "hippocampus")):
    parser.add_argument(f"--{name}", metavar="FOLDER", help="see segmentation_data.py")
parser.add_argument("surveys", nargs="*", help="real surveys, to score the envelope on")
given = parser.parse_args()

here = Path(__file__).parent
surveys = given.surveys or sorted(here.parents[1].glob("shared/data/surveys/*.sgy"), reverse=True)
facies = here.parents[1] / "shared/data/facies/f3_sections.npz"
labelled = [f"--{name}={folder}" for name in FOLDERS if (folder := getattr(given, name))]
shared = {"facies": facies, "faults": here.parents[1] / "shared/data/faults/gsb_inlines.npz"}
labelled += [f"--{name}={file}" for name, file in shared.items() if file.exists()]
programs = [["segmentation", *labelled]] + [["painting", facies]] * facies.exists()
if surveys:
    programs += [["accuracy", *surveys], ["learning", f"--cap={given.cap}", *surveys]]
elif not given.gpu:
    print("No surveys were named, so accuracy and the time to reach it are left out.")
programs += [[name] for name in ("steering", "sweeps", "speed", "inside", "queueing", "dashboard")]
programs += [["port"], ["reading"], ["large_surveys", "train"], ["large_surveys", "predict"]]
programs += [["busy", *surveys], ["media"], ["other_logs"]]
if given.gpu:
    programs = [["gpu"]]
statuses = [
    subprocess.run([sys.executable, here / f"{name}.py", *arguments]).returncode
    for name, *arguments in programs
]
sys.exit(any(statuses))
