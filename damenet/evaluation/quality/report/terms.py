"""The words that the reports on photos and on clips share."""

from damenet.evaluation.quality.scores import HARMLESS_DB

CROP_NOTE = (
    "Each picture is only the middle of a frame, since shrinking the whole would hide grain and "
    "blur. The scores are those of the whole."
)
PSNR_TERMS = {
    "PSNR": "How near a picture's brightness is to the clean one's, in decibels (dB). Higher is "
    "better, and 6 dB more is half the error.",
    "Gain": "A method's PSNR minus the input's.",
    "Harmed": f"A clean picture that came out at {HARMLESS_DB:.0f} dB or less against its input.",
    "Named": "The factors that the model found.",
}
