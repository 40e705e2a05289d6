# The conda route. In this folder:
#   conda env create -f environment.yml      (or: micromamba create -f environment.yml)
#   conda activate vramlab
#   vramlab init my-course
#   jupyter lab my-course
name: vramlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch>=2.11,<2.14
  - jupyterlab>=4.2
  - ipywidgets>=8
  - matplotlib-base>=3.8
  - cloudpickle>=3
  - psutil
  - pyarrow>=18
  - tqdm
  - pip
  - pip:
      # Not from conda-forge: its bitsandbytes is a CUDA build whose 8-bit AdamW fails on the CPU.
      - transformers==5.27.1
      - peft==0.22.0
      - bitsandbytes==0.50.2
      - trl==1.20.0
      - deepspeed==0.20.3; sys_platform == "linux"
      - --editable .
