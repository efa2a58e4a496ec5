# Four cognitive scores by every method, and the prognosis of MCI; then a second cohort.
# See docs/adni.md.
#
#   make adni      IMAGES=DIR TABLES="FILE ..." ATLAS=FILE [LABELS=FILE]
#   make replicate IMAGES=DIR TABLES="FILE ..." ATLAS=FILE [LABELS=FILE]
#
# IMAGES are volumes or surfaces. Regional tables are FEATURES="FILE ...", and need no ATLAS.
# TABLES may be a directory of CSV files. For surfaces, ATLAS and MESH take a file per hemisphere.
#
#   OUT, METHODS                the output directory, and the methods to fit
#   OPTIONS                     options for every fit
#   MATCH                       options for every command that matches scans to rows
#   ADNI_CONFIG, SECOND_CONFIG  each cohort's targets, covariates and site
#   RENAME, RECODE              as --rename and --recode; by default ADNI's names to NACC's
#   PROGNOSIS_CONFIG, PROGNOSIS_METHOD, SECOND_PROGNOSIS
#                               the prognosis, its method, and its options in the second cohort
#   NEURODR                     an installed command, instead of the one in .venv

OUT ?= runs/adni
METHODS ?= spca spls greedy group-lars group-lasso lle sparse-lle pca ridge
ADNI_CONFIG ?= studies/adni.toml
SECOND_CONFIG ?= studies/nacc.toml
# The model's columns, and what the second cohort calls them.
RENAME ?= MMSE=NACCMMSE BNTTOTAL=BOSTON TRAASCOR=TRAILA TRABSCOR=TRAILB \
	AGE=NACCAGE PTGENDER=SEX PTEDUCAT=EDUC SITE=NACCADC
RECODE ?= SEX:1=Male SEX:2=Female
# The prognosis is skipped for a cohort with its own config, or if its variable is set empty.
PROGNOSIS_METHOD ?= $(firstword $(METHODS))
PROGNOSIS_CONFIG ?= $(if $(filter studies/adni.toml,$(ADNI_CONFIG)),studies/mci.toml)
SECOND_PROGNOSIS ?= $(if $(filter studies/nacc.toml,$(SECOND_CONFIG)),--where NACCUDSD=3 \
	--conversion NACCUDSD=4 $(addprefix --rename ,$(filter MMSE=% AGE=% PT% SITE=%,$(RENAME))))

TABLE_FILES = $(foreach table,$(TABLES),$(or $(wildcard $(table)/*.csv),$(table)))
SCANS = $(if $(IMAGES),'$(IMAGES)') $(addprefix --features ,$(FEATURES)) $(addprefix --mesh ,$(MESH))
COHORT = $(SCANS) $(addprefix --table ,$(TABLE_FILES)) $(MATCH)
FIT = $(COHORT) $(addprefix --atlas ,$(ATLAS)) $(addprefix --labels ,$(LABELS)) $(OPTIONS)
RENAMED = $(addprefix --rename ,$(RENAME))
RECODED = $(addprefix --recode ,$(RECODE))
runs = $(METHODS:%=$(OUT)/$(1)/%/run.json)

ifneq ($(filter adni replicate,$(MAKECMDGOALS)),)
ifeq ($(and $(TABLES),$(or $(FEATURES),$(and $(IMAGES),$(ATLAS)))),)
$(error Give TABLES=..., and either IMAGES=... with ATLAS=... or FEATURES=...; see docs/adni.md)
endif
endif

# A stamp is named after the options and the files' sizes and dates, so a change to any redoes the
# runs that used them.
INPUTS = $(IMAGES) $(FEATURES) $(MESH) $(TABLE_FILES) $(ATLAS) $(LABELS)
checksum = $(firstword $(shell { echo $(1); ls -lLR $(INPUTS); } | cksum))
STAMP := $(if $(IMAGES)$(FEATURES),$(call checksum,$(FIT) $(RENAME) $(RECODE) $(SECOND_PROGNOSIS)))
PROGNOSIS = $(OUT)/prognosis/$(PROGNOSIS_METHOD)/run.json
PROGNOSIS_APPLIED = $(OUT)/prognosis-apply/$(PROGNOSIS_METHOD)/run.json

.PHONY: adni replicate adni-demo

adni: $(OUT)/comparison/run.json $(if $(PROGNOSIS_CONFIG),$(PROGNOSIS))
replicate: $(OUT)/replication/run.json \
	$(if $(and $(SECOND_PROGNOSIS),$(wildcard $(PROGNOSIS))),$(PROGNOSIS_APPLIED))

$(OUT)/.first-$(STAMP) $(OUT)/.second-$(STAMP):
	mkdir -p $(OUT)
	rm -f $(@:$(STAMP)=)*
	touch $@

# The second cohort's inputs say nothing about the first's, so `replicate` never redoes those fits.
ifeq ($(filter replicate,$(MAKECMDGOALS)),)
$(call runs,fit): $(OUT)/fit/%/run.json: $(ADNI_CONFIG) $(OUT)/.first-$(STAMP) | $(INSTALLED)
	$(NEURODR) fit $* $(FIT) --config $(ADNI_CONFIG) -o $(@D) --overwrite

$(PROGNOSIS): $(PROGNOSIS_CONFIG) $(OUT)/.first-$(STAMP) | $(INSTALLED)
	$(NEURODR) fit $(PROGNOSIS_METHOD) $(FIT) --config $(PROGNOSIS_CONFIG) -o $(@D) --overwrite
else
$(call runs,fit):
	$(error $(@D) is missing: run make adni first)
endif

$(call runs,apply): $(OUT)/apply/%/run.json: $(OUT)/fit/%/run.json $(OUT)/.second-$(STAMP) | $(INSTALLED)
	$(NEURODR) apply $(<D) $(COHORT) $(RENAMED) $(RECODED) --new-sites -o $(@D) --overwrite

$(PROGNOSIS_APPLIED): $(PROGNOSIS) $(OUT)/.second-$(STAMP) | $(INSTALLED)
	$(NEURODR) apply $(<D) $(COHORT) $(SECOND_PROGNOSIS) $(RECODED) --new-sites -o $(@D) --overwrite

$(call runs,refit): $(OUT)/refit/%/run.json: $(SECOND_CONFIG) $(OUT)/.second-$(STAMP) | $(INSTALLED)
	$(NEURODR) fit $* $(FIT) --config $(SECOND_CONFIG) -o $(@D) --overwrite

$(OUT)/comparison/run.json: $(call runs,fit)
	$(NEURODR) compare $(^D) -o $(@D) --overwrite

$(OUT)/replication/run.json: $(call runs,fit) $(call runs,apply) $(call runs,refit)
	$(NEURODR) compare $(^D) $(RENAMED) -o $(@D) --overwrite

DEMO ?= runs/adni-demo
# With fewer scans, spls lacks the power to find the simulated dissociation.
SIMULATE ?= --scans 600 --voxel-size 6
demo_inputs = OUT=$(DEMO) IMAGES=$(1)/images TABLES=$(1)/tables ATLAS=$(1)/atlas.nii.gz LABELS=$(1)/atlas.tsv

adni-demo: $(DEMO)/adni/run.json $(DEMO)/nacc/run.json
	$(MAKE) adni $(call demo_inputs,$(DEMO)/adni)
	$(MAKE) replicate $(call demo_inputs,$(DEMO)/nacc)

$(DEMO)/adni/run.json $(DEMO)/nacc/run.json: $(DEMO)/%/run.json: | $(INSTALLED)
	$(NEURODR) simulate $* $(SIMULATE) -o $(@D)
