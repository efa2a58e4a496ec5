"""How particular pipelines spell regions and measures. Data only; `region_names` is the parser."""

# FreeSurfer's name of each Desikan-Killiany parcel and subcortical structure, in lower case and
# without punctuation; then its abbreviations in ABCD releases up to 5.1 and from 6.0.
ABCD_CODES = {
    "bankssts": ("bstmps",),
    "caudalanteriorcingulate": ("cdacate", "cac"),
    "caudalmiddlefrontal": ("cdmdfr", "cmfrt"),
    "cuneus": ("cn",),
    "entorhinal": ("ehinal", "er"),
    "frontalpole": ("frpole", "pfrt"),
    "fusiform": ("ff",),
    "inferiorparietal": ("ifpl", "iprt"),
    "inferiortemporal": ("iftm", "itmp"),
    "insula": ("ins",),
    "isthmuscingulate": ("ihcate", "ic"),
    "lateraloccipital": ("locc",),
    "lateralorbitofrontal": ("lobfr", "lobfrt"),
    "lingual": ("lg",),
    "medialorbitofrontal": ("mobfr", "mobfrt"),
    "middletemporal": ("mdtm", "mtmp"),
    "paracentral": ("paracn", "pactr"),
    "parahippocampal": ("parahpal", "ph"),
    "parsopercularis": ("parsopc", "pop"),
    "parsorbitalis": ("parsobis", "pob"),
    "parstriangularis": ("parstgris", "ptg"),
    "pericalcarine": ("pericc", "pcc"),
    "postcentral": ("postcn", "poctr"),
    "posteriorcingulate": ("ptcate", "pcg"),
    "precentral": ("precn", "prctr"),
    "precuneus": ("pc", "prcn"),
    "rostralanteriorcingulate": ("rracate", "rac"),
    "rostralmiddlefrontal": ("rrmdfr", "rmfrt"),
    "superiorfrontal": ("sufr", "sfrt"),
    "superiorparietal": ("supl", "sprt"),
    "superiortemporal": ("sutm", "stmp"),
    "supramarginal": ("sm",),
    "temporalpole": ("tmpole", "ptmp"),
    "transversetemporal": ("trvtm", "ttmp"),
    "accumbens": ("aa", "ab"),
    "amygdala": ("ag",),
    "brainstem": ("bstem",),
    "caudate": ("cd",),
    "cerebellumcortex": ("crbcortex",),
    "cerebellumwhitematter": ("crbwmatter",),
    "cerebralwhitematter": ("cbwmatter",),
    "hippocampus": ("hpus", "hc"),
    "inflatvent": (),
    "lateralventricle": ("ltventricle",),
    "pallidum": ("pl",),
    "putamen": ("pt",),
    "thalamus": ("tp",),
    "ventraldc": ("vedc", "vdc"),
}
ABCD_PREFIX = r"(?:[sd]mri|(?:rs|t)fmri|mrisdp|mr_y)\w*?_"
ABCD_FILLER_WORDS = {"smri", "mr", "y", "cdk", "scs", "cort", "subcort", "desikan", "dsk", "sum"}

# Spellings by ENIGMA, CAT12, ANTs and FreeSurfer before version 7, with FreeSurfer's name.
REGION_ALIASES = {
    "accumb": "accumbens",
    "amy": "amygdala",
    "amyg": "amygdala",
    "cau": "caudate",
    "caud": "caudate",
    "hip": "hippocampus",
    "hippo": "hippocampus",
    "inferiorlateralventricle": "inflatvent",
    "latvent": "lateralventricle",
    "pal": "pallidum",
    "put": "putamen",
    "thal": "thalamus",
    "thalamusproper": "thalamus",
    "thapro": "thalamus",
}

# Patterns over lower-case words that single spaces separate. The first that matches is the measure.
# Area is last, because it is also a word in the names of regions.
MEASURE_PATTERNS = {
    "thickness_std": r"thick(?:ness)? ?std",
    "thickness": r"thick(?:ness| ?avg)?|thc?k",
    "gray_matter_volume": r"volume of gr[ae]y matter|vgm",
    "volume": r"(?:gray ?)?vol(?:ume)?(?: mm 3)?",
    "intensity": r"intensity",
    "contrast": r"gr[ae]y white contrast",
    "mean_curvature": r"mean ?curv",
    "gaussian_curvature": r"gaus ?curv",
    "folding_index": r"fold ?ind",
    "curvature_index": r"curv ?ind",
    "gyrification": r"gyrification|lgi",
    "sulcal_depth": r"sulc",
    "suvr": r"suvr",
    "area": r"(?:surf(?:ace)? ?)?area|surf ?avg",
}
FILLER_WORDS = {
    *("of", "in", "and", "mean", "hemisphere", "hemi"),
    *("ctx", "fs", "roi", "aparc", "aseg"),
}
# UK Biobank's suffixes for the visit: " | Instance 2", or "_f27174_2_0" as ukbtools writes it.
VISIT_SUFFIX = r"(?:\W+instance \d|_f\d+_\d_\d)$"
