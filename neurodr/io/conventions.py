"""Conventions of particular studies and pipelines, for file names, visits and table columns.

This module holds only data. Those for region names are in `spaces.region_conventions`.
"""

import re

# File names

# ANTs appends the name of each output to the subject ID, with no separator.
ANTS_SUFFIXES = (
    "CorticalThickness|SubjectToTemplate|TemplateToSubject|Brain[A-Z]|ExtractedBrain|Warp"
)
BIDS_LABEL = rf"[A-Za-z0-9]+?(?={ANTS_SUFFIXES}|[\W_]|$)"
BIDS_SUBJECT = re.compile(rf"sub-({BIDS_LABEL})")
BIDS_SESSION = re.compile(rf"(?<![A-Za-z])ses-({BIDS_LABEL})")
BIDS_ENTITY = re.compile(  # other than subject and session
    r"(?<=_)(acq|atlas|ce|den|desc|dir|echo|from|fwhm|hemi|label|meas|mod|model|param|part|pipeline"
    rf"|proc|rec|res|run|seg|space|stat|task|to|tpl|trc|ver|version)-{BIDS_LABEL}"
)
BIDS_ACQUISITION_ENTITY = re.compile(r"_(acq|ce|dir|long|rec|run)-[A-Za-z0-9]+")
BIDS_SESSIONS_FILE = re.compile(r"(sub-[A-Za-z0-9]+)_sessions\.tsv")
ADNI_SUBJECT = re.compile(r"(?:(?<!\d)|(?<=[pc][0-6]))(\d{3})_?S_?(\d{4,5})(?!\d)")
# The LONI archive writes STUDY_subject_MR_description_date_Sseries_Iimage.
LONI_NAME = re.compile(r"[A-Z][A-Z\d]+_(?P<id>[^/]+?)_(?:MRI?|PE?T|CT)_[^/]*_S\d+_I(?P<image>\d+)")
# The subject at the start of an ADNI or OASIS scan ID.
ARCHIVE_SUBJECT_PREFIX = re.compile(r"(\d{3}_S_\d{4,5}|OAS\d_?\d{4})(?=_\w\w)")
# SPM and CAT12 prepend a letter for each step, and c or p with a digit for a tissue class.
SPM_STEP_PREFIXES = re.compile(r"(?:(?:s\d+_?)?[abmrsuw])*")
SPM_TISSUE_PREFIX = re.compile(
    r"(?:(?P<modulated>m0?)?(?P<warped>w)[ar]?|(?<![A-Za-z])s?r?)[pc][0-6]"
)
FREESURFER_LONGITUDINAL_NAME = re.compile(r"(?P<time_point>[^/]+)\.long\.(?P<base>[^/]+)")

# Visits

VISIT_WORDS = "visit|v|timepoint|tp|session|ses|wave"
BASELINE_VISITS = {"bl", "baseline", "m0"}
SCREENING_VISITS = {"sc", "scmri", "screening"}
ADNI4_VISIT_PREFIX = "4_"
ADNI4_ROLLOVER_VISIT = "4_init"
ADNI_VISIT_COLUMN = "viscode"  # fills the blanks of VISCODE2

# Column names, in lower case without punctuation

VISIT_COLUMNS = (  # in order of preference; `ses` is socio-economic status
    *("viscode2", "viscode", "sessionid", "session", "visit", "visitid", "visitcode"),
    *("visitnumber", "naccvnum", "timepoint", "wave", "eventid", "eventname", "redcapeventname"),
)
SUBJECT_COLUMN = re.compile(
    r"(src)?(participant|subject|subj|sub|patient|person)(id)?|ptid|naccid|fsidbase"
)
ID_COLUMN = re.compile(rf"{SUBJECT_COLUMN.pattern}|r?id|eid|patno")
ADNI_ROSTER_COLUMN = "rid"  # the last field of PTID, without leading zeros
ADNI_ID_COLUMNS = {ADNI_ROSTER_COLUMN, "ptid"}  # beside these, `ID` is a record number
ROW_INDEX_COLUMNS = ("", "unnamed0", "x", "index")  # as pandas and R write them
SITE_COLUMN = re.compile(
    r"(study|scan|scanning|mri?|imaging|acquisition|recruitment|assessment)?"
    r"(site|cent(er|re)|scanner|hospital|institution)(id|idl|name|code|no|num|number|model|type)?"
    r"|naccadc|manufacturer|(mriinfo)?(manufacturers?modelname|deviceserialnumber)"
)
FAMILY_COLUMN = re.compile(
    r"(rel)?(family|fam|twinpair|pair|sibship|household|pedigree)(id|code|no|nr|num|number)?"
    r"|(mother|father|twin|f)id"
)
CLASS_COLUMN = re.compile(
    r"(clinical|baseline|research|final|study|disease|cognitive|patient|subject|pt)?"
    r"(dx|diag|diagnosis|diagnostic|group|class|status|cohort|arm|subtype|race|ethnicity|sex|gender)"
    r"(group|code|bl|curren|change|status|category|label)?|naccudsd|naccetpr"
)
_DATED_EVENTS = (
    "exam(ination)?|vis(it)?|scan|mri?|acq(uisition)?|assessment|session|study|test(ing)?"
    "|interview|clinic(al)?"
)
DATE_COLUMN = re.compile(
    rf"({_DATED_EVENTS})(date|dt)|date((of)?({_DATED_EVENTS}))?|acqtime|infodt"
)
SCAN_DATE_PREFIX = re.compile("(date(of)?)?(scan|mr|acq)")
NACC_DATE_COLUMNS = ("visityr", "visitmo", "visitday")
ELAPSED_TIME_COLUMN = re.compile(
    r"(time|visit|followup|fu)?(in)?(days|weeks|months|years)|(visit|followup|fu)(day|week|month)"
    r"|(day|week|month|year)s?(since|from|after)?(bl|baseline|entry)|daystovisit"
)
TIME_UNITS_BY_COLUMN = {"interviewage": "months", "naccage": "years"}  # NDA and NACC

# Values

ADNI_MISSING_CODES = (-1, -4)
R_MISSING_INTEGER = -(2**31)  # NA in an R integer vector, as other programs read it
NO_FAMILY_LABELS = {"0", "-1", "-4", "-9", "na", "none"}
# The range of each instrument, by column name. ADNI may append `_bl`.
INSTRUMENT_RANGES = {
    "(nacc)?(mmse|moca)(total|score)?|mmscore|mocatots|faq(total)?": (0, 30),
    "mint(total|tots)": (0, 32),
    "bnttotal|boston": (0, 60),
    "animals|catanimsc|catvegesc": (0, 77),
    "tra[ab]scor|trail[ab]": (1, 600),  # seconds: 0 is a test not taken, and 88 a valid time
    "cdr(glob|global)?|cdglobal": (0, 5),
    "cdr(sb|sum|sob)": (0, 24),
    "adas(11|13)": (0, 85),
    "nihss": (0, 42),
    "wab(r)?aq": (0, 100),
    "educ|pteducat": (0, 36),
}

# Regional tables

FREESURFER_ID_HEADING = re.compile(r"[lr]h\.\S+\.\w+|Measure:\w+")
FREESURFER_DEFAULT_STATS = ("lh.aparc.stats", "rh.aparc.stats", "aseg.stats")
# Fields of a surface's stats file, with the suffix that aparcstats2table gives each.
FREESURFER_SURFACE_FIELDS = {
    "ThickAvg": "thickness",
    "SurfArea": "area",
    "GrayVol": "volume",
    "ThickStd": "thicknessstd",
    "MeanCurv": "meancurv",
    "GausCurv": "gauscurv",
    "FoldInd": "foldind",
    "CurvInd": "curvind",
}
FREESURFER_DEFAULT_FIELD = "ThickAvg"
FREESURFER_VOLUME_FIELD = "Volume_mm3"
FREESURFER_NAME_FIELD = "StructName"
# ADNI's UCSF FreeSurfer tables, by column name in lower case.
UCSF_MEASURE = re.compile(r"st\d+(sv|cv|sa|ta|ts|hs)")
UCSF_TOTAL = re.compile(r"st10cv|st(28|87)(sa|cv)|st1(4[7-9]|5[0-5])sv")
# Columns of a long table, which has one row per region, in lower case without punctuation.
REGION_NAME_COLUMN = re.compile(r"(region|roi|node|parcel|struct(ure)?)(name|label)?|labelname")
GENERIC_NAME_COLUMNS = {"name", "label"}
REGION_INDEX_COLUMN = re.compile(r"(region|roi|seg|label)?(id|index)|label|unnamed0|")
HEMISPHERE_COLUMN = re.compile(r"hemi(sphere)?|side")
# These two are matched to the region that `parse_region_name` finds in a column's name.
WHOLE_BRAIN_REGION = re.compile(
    r"[lr]?|[es]?(tiv|icv)[xy\d]?|tbv|.*int(ra|er)cranial.*|brain(seg.*)?|wholeb(rain.*)?|mask.*"
    r"|suprate.*|global.*|tot(al)?(gr[ae]y.*|gm|wm|white.*|brain|surface|cort.*|csf)?"
    r"|subcort(gm|icalgv)?|cortex|[lr]?cortgm|gm|wm|(cerebral|cortical)?(gr[ae]y|white)(matter)?"
    r"|ventriclechoroid|numvert|background|unknown|sum|(over)?all|average(fa|[amr]d)?"
)
ANATOMICAL_REGION = re.compile(
    r"^csf$|^cc(ant|mid|cen|post|[acp].$)|ventric|(rd|th)vent|hypointens|chiasm|vessel"
    r"|choroid|brainstem|^pons"
    r"|medulla|midbrain|vermis|vermal|cerebell|callos|fornix|peduncle|fascic|commissure|gyrus"
    r"|sulcus|cortex|lobe|nucleus|thalam|hippocamp|cingul|frontal|temporal|parietal|occipital"
    r"|subiculum|fimbria|molecularlayer|striatum|^(ca[1-4]|gcmldg|hata|midtemp)$"
    r"|^([bgs]?cc|fx|[ims]cp)$"
)
# A column with one of these words in its name describes the subject or the scan's quality.
NON_REGIONAL_WORDS = {
    *("age", "sex", "gender", "educ", "education", "handedness", "handed", "race", "ethnicity"),
    *("dx", "diagnosis", "bmi", "date", "qc", "qa", "quality", "euler", "holes", "defects"),
    *("flag", "status", "rating", "pass", "fail", "exclude", "include", "outlier", "motion"),
    *("snr", "cnr", "iqr"),
}
NON_REGIONAL_COLUMN = re.compile(  # in lower case without punctuation
    r"(pt)?(age|sex|gender|educ(at)?|hand|race)|(scan|mri?)?age(at.*|years|yrs|bl|sq)?|case"
    r"|height|weight|time|days?|months?|years?|.*qc|qc.*|(mean)?fd(mean)?"
    r"|(nacc)?(mmse|moca|adas|cdr|faq|apoe|ravlt).*|f?s?iq|index"
    r"|unnamed\d+|"
)
