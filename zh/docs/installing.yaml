format: 1
passages:
- en: |-
    # Installing
  zh: |-
    # 安装
- en: |-
    ## With `course.py`
  zh: |-
    ## 使用 `course.py`
- en: |-
    Command
  zh: |-
    命令
- en: |-
    Does
  zh: |-
    作用
- en: |-
    Installs if need be, fills or [updates](your-copy.md#updates) `my-course/`, and opens the notebook that you last ran. Further options go to JupyterLab, as in `--no-browser --port 9000`
  zh: |-
    必要时先安装，然后创建或[更新](your-copy.md#updates) `my-course/`，并打开你上次运行的 notebook。其他选项会传给 JupyterLab，例如 `--no-browser --port 9000`
- en: |-
    The same, with the course [in Chinese](your-copy.md#language). The copy remembers its language
  zh: |-
    同上，但课程是[中文的](your-copy.md#language)。副本会记住自己的语言
- en: |-
    Only installs what the lessons need, into `.venv`, at the versions in `constraints.txt`. `--dev` adds the test tools. `--cuda` takes torch for NVIDIA cards, even if this machine has none yet. Both choices are remembered
  zh: |-
    只把课程需要的东西装进 `.venv`，版本以 `constraints.txt` 为准。`--dev` 会加装测试工具。`--cuda` 会安装支持 NVIDIA 显卡的 torch，即使这台机器还没有显卡。这两个选择都会被记住
- en: |-
    Makes a second environment, `.venv-cuda`, for [the simulated GPU](simulator.md). No lesson needs it
  zh: |-
    再建一个环境 `.venv-cuda`，供[模拟 GPU](simulator.md) 使用。各课都不需要它
- en: |-
    Installs if need be, then [checks this machine](#checking-a-machine)
  zh: |-
    必要时先安装，然后[检查这台机器](#checking-a-machine)
- en: |-
    Installs if need be, with the test tools, then runs the project's tests
  zh: |-
    必要时先安装，连同测试工具，然后运行项目的测试
- en: |-
    It installs again only when `constraints.txt` or `pyproject.toml` changes, or the folder moves. After an interrupted or
    failed install, run the same command: it rebuilds `.venv` from pip's cache.
  zh: |-
    只有 `constraints.txt` 或 `pyproject.toml` 变了，或者文件夹挪了位置，它才会重新安装。安装中断或失败之后，再运行同一条命令即可：它会用 pip 的缓存重建 `.venv`。
- en: |-
    The `vramlab` command is in that environment. Activate it with `source .venv/bin/activate`, or on Windows
    `.venv\Scripts\activate`.
  zh: |-
    `vramlab` 命令就在这个环境里。用 `source .venv/bin/activate` 激活它，Windows 上用 `.venv\Scripts\activate`。
- en: |-
    ## What each machine gets
  zh: |-
    ## 各种机器上的情况
- en: |-
    Machine
  zh: |-
    机器
- en: |-
    Lessons measure on
  zh: |-
    在哪里测量
- en: |-
    Lesson 08's ranks
  zh: |-
    第 08 课的各个 rank
- en: |-
    Notes
  zh: |-
    备注
- en: |-
    Linux
  zh: |-
    Linux
- en: |-
    An NVIDIA GPU, or else the CPU
  zh: |-
    NVIDIA GPU，没有就用 CPU
- en: |-
    Run for real
  zh: |-
    真实运行
- en: |-
    With an NVIDIA card, torch comes from PyPI and takes several GB. Without one, it is the CPU build from download.pytorch.org, or PyPI's if that site is out of reach
  zh: |-
    有 NVIDIA 显卡时，torch 来自 PyPI，有好几个 GB。没有时，用 download.pytorch.org 上的 CPU 版；连不上该网站就改用 PyPI 的
- en: |-
    Windows, x64
  zh: |-
    Windows，x64
- en: |-
    The CPU: PyPI's torch for Windows has no CUDA
  zh: |-
    CPU：PyPI 上 Windows 版的 torch 不带 CUDA
- en: |-
    Recordings
  zh: |-
    显示运行记录
- en: |-
    400 MB of wheels. For an NVIDIA card, install the same version's CUDA build from pytorch.org into `.venv`, or use WSL. Keep the clone's path within 67 characters unless long paths are on
  zh: |-
    wheel 共 400 MB。要用 NVIDIA 显卡，请从 pytorch.org 把同版本的 CUDA 版装进 `.venv`，或者使用 WSL。除非启用了长路径，仓库所在的路径不要超过 67 个字符
- en: |-
    Apple silicon, macOS 14 or later
  zh: |-
    Apple 芯片，macOS 14 或更高
- en: |-
    The CPU: Apple's GPU is not used
  zh: |-
    CPU：不使用 Apple 的 GPU
- en: |-
    360 MB of wheels. Needs an arm64 Python
  zh: |-
    wheel 共 360 MB。需要 arm64 的 Python
- en: |-
    Intel Mac, or an older macOS
  zh: |-
    Intel Mac，或更旧的 macOS
- en: |-
    Nothing: this PyTorch has no build for them
  zh: |-
    无法测量：这个版本的 PyTorch 不支持它们
- en: |-
    Use [Colab](#on-colab). The [light install](#without-a-clone) needs no torch
  zh: |-
    请用 [Colab](#on-colab)。[轻量安装](#without-a-clone)不需要 torch
- en: |-
    Predictions for GPUs are the same on every machine.
  zh: |-
    对 GPU 的预测在任何机器上都一样。
- en: |-
    ## Checking a machine
  zh: |-
    ## 检查机器
- en: |-
    `vramlab check` takes under a minute, downloads nothing, and prints a fix beside each problem. It exits with 1 if there is
    one. A *note* is no obstacle: every lesson still runs. Give names to run only some, as in `vramlab check model team`.
  zh: |-
    `vramlab check` 不到一分钟就能跑完，不下载任何东西，每个问题旁边都会给出解决办法。有问题时退出码为 1。标为 *note* 的不碍事：每一课照样能运行。给出名称可以只运行其中几项，例如 `vramlab check model team`。
- en: |-
    Name
  zh: |-
    名称
- en: |-
    Checks
  zh: |-
    检查内容
- en: |-
    The lessons' libraries are there, and new enough
  zh: |-
    课程用到的库都已安装，版本也够新
- en: |-
    6 GiB of RAM are free, and 1 GiB of disk if the models are still to come
  zh: |-
    有 6 GiB 空闲内存；如果模型还没下载，还要有 1 GiB 磁盘空间
- en: |-
    Both models and their tokenizers are on this machine. `vramlab fetch` downloads them
  zh: |-
    两个模型及其分词器都在这台机器上。`vramlab fetch` 可以下载它们
- en: |-
    The card runs a kernel, has room and has bf16; or how slow bf16 is on this CPU
  zh: |-
    显卡能运行 kernel、有空余、支持 bf16；或者 bf16 在这个 CPU 上有多慢
- en: |-
    A tiny model trains with a fused kernel, in 4 bits, and on two ranks
  zh: |-
    一个很小的模型能用融合 kernel 训练、能以 4 位训练、能在两个 rank 上训练
- en: |-
    [Your team's file](team.md) has no mistake
  zh: |-
    [团队文件](team.md)没有错误
- en: |-
    ## From a stick
  zh: |-
    ## 用 U 盘安装
- en: |-
    For a room with bad Wi-Fi. Beforehand, on a good connection:
  zh: |-
    适用于 Wi-Fi 很差的教室。事先在网络好的地方运行：
- en: |-
    Run the second on each kind of laptop that you expect, into the same folder: the sets lie side by side. Put a copy of the
    clone on the stick too, without `.venv`. The stick may be FAT or exFAT, and read-only.
  zh: |-
    预计会有哪几种笔记本电脑，就在每一种上运行第二条命令，写入同一个文件夹：各套文件会并排存放。再往 U 盘里放一份仓库的副本，不带 `.venv`。U 盘可以是 FAT 或 exFAT 格式，也可以是只读的。
- en: |-
    In the room, each learner copies the clone to their own disk, and runs there:
  zh: |-
    到了教室，每位学员把仓库复制到自己的磁盘上，并在那里运行：
- en: |-
    That sets `VRAMLAB_STICK`, the one setting. If you start Jupyter yourself, set that variable to `DIR`. With it:
  zh: |-
    这会设置 `VRAMLAB_STICK`，要设的只有这一项。如果你自己启动 Jupyter，就把这个变量设为 `DIR`。设置之后：
- en: |-
    - Set-up uses no index. If the stick has no wheels for this laptop, it says so and takes the libraries from the internet.
    - The models are checked against their checksums and copied into Hugging Face's cache. The stick can then go on to the
      next laptop.
    - The hub is off in any program that imports `vramlab`, so nothing waits for the network. Keep giving `--stick` when the
      stick is out; drop it to download other models.
  zh: |-
    - 安装时不访问任何软件源。如果 U 盘里没有适合这台电脑的 wheel，它会说明，并改从网上获取这些库。
    - 模型经校验和核对后，会复制到 Hugging Face 的缓存里。之后 U 盘就可以传给下一台电脑。
    - 任何导入了 `vramlab` 的程序都不会连接 Hub，所以不会卡在网络上。拔掉 U 盘后也请继续带上 `--stick`；要下载其他模型时再去掉。
- en: |-
    ## On Colab
  zh: |-
    ## 在 Colab 上
- en: |-
    Open or upload a notebook. Its first code cell installs the course from `SOURCE`, and asks for a source if that is empty:
  zh: |-
    打开或上传一个 notebook。它的第一个代码单元格会从 `SOURCE` 安装课程；如果那里是空的，它会请你提供来源：
- en: |-
    - Put the repository's git URL in `SOURCE`.
    - Or build a wheel with `pip wheel --no-deps .`, and upload it in the Files pane.
  zh: |-
    - 把仓库的 git URL 填进 `SOURCE`。
    - 或者用 `pip wheel --no-deps .` 构建一个 wheel，在“文件”面板里上传。
- en: |-
    The cell holds torch, numpy and ipywidgets at their installed versions, so no restart is needed. The lessons that can use
    a GPU ask for a T4; Runtime ▸ Change runtime type switches it. On a T4 they use fp16 and SDPA. Lesson 08 needs three devices, so there it runs its ranks on the CPU.
  zh: |-
    这个单元格会让 torch、numpy 和 ipywidgets 保持已安装的版本，所以不必重启。能用上 GPU 的课会申请 T4，可以在 Runtime ▸ Change runtime type 里切换。在 T4 上，它们使用 fp16 和 SDPA。第 08 课需要三个设备，所以在那里它的各个 rank 跑在 CPU 上。
- en: |-
    Whoever publishes the repository fills in `SOURCE` for everyone, with one command and a commit:
  zh: |-
    发布仓库的人只需一条命令加一次提交，就能替所有人填好 `SOURCE`：
- en: |-
    If the host is GitHub, that also gives every notebook an "Open in Colab" badge, and points its links at the repository,
    because a relative link leads nowhere on Colab. A learner's own copy keeps relative links. The command runs no notebook.
  zh: |-
    如果托管在 GitHub 上，这还会给每个 notebook 加上“Open in Colab”徽章，并让其中的链接指向仓库，因为相对链接在 Colab 上打不开。学员自己的副本仍使用相对链接。这条命令不会运行任何 notebook。
- en: |-
    ## Without a clone
  zh: |-
    ## 不克隆仓库
- en: |-
    `URL` is the repository's git URL; a local one is `file://localhost/PATH`. From a wheel, or in a clone, install
    `"FILE.whl[course]"` or `".[course]"`. The project is not on PyPI, so do not install it by its name alone.
  zh: |-
    `URL` 是仓库的 git URL，本地仓库写作 `file://localhost/PATH`。如果用 wheel，或者已在仓库里，就安装 `"FILE.whl[course]"` 或 `".[course]"`。本项目不在 PyPI 上，所以不要只凭名字安装。
- en: |-
    Gives
  zh: |-
    得到
- en: |-
    The light install, without torch: `estimate`, `plan`, `doctor`, `init` and `fetch`
  zh: |-
    轻量安装，不含 torch：`estimate`、`plan`、`doctor`、`init` 和 `fetch`
- en: |-
    Everything. Then run `vramlab init my-course` and `jupyter lab my-course`
  zh: |-
    全部功能。然后运行 `vramlab init my-course` 和 `jupyter lab my-course`
- en: |-
    Using a part that is not installed prints the command that adds it.
  zh: |-
    用到没有安装的部分时，会打印出安装它的命令。
- en: |-
    ## With conda
  zh: |-
    ## 使用 conda
- en: |-
    `micromamba create -f environment.yml` works too. This route pins only the training libraries.
  zh: |-
    也可以用 `micromamba create -f environment.yml`。这种方式只锁定训练相关的库的版本。
- en: |-
    ## When the model will not download
  zh: |-
    ## 模型下载不了怎么办
- en: |-
    If huggingface.co is blocked, use a [mirror](#mirrors), or a [stick](#from-a-stick) made elsewhere. `estimate` and
    `dry_run` need no network or token for a catalogue model, gated or not.
  zh: |-
    如果访问不了 huggingface.co，请使用[镜像](#mirrors)，或者在别处做好的 [U 盘](#from-a-stick)。对于内置目录里的模型，不管是否需要授权，`estimate` 和 `dry_run` 都不需要网络或访问令牌。
- en: |-
    ## Mirrors
  zh: |-
    ## 镜像
- en: |-
    From mainland China, PyPI is often slow and huggingface.co often out of reach. A mirror is another site that serves the
    same files. `PIP_INDEX_URL` names the mirror for the libraries, and `HF_ENDPOINT` the one for the models. Set both in the
    terminal that starts the course:
  zh: |-
    在中国大陆，PyPI 常常很慢，huggingface.co 则常常连不上。镜像是提供相同文件的另一个站点。`PIP_INDEX_URL` 指定下载库的镜像，`HF_ENDPOINT` 指定下载模型的镜像。在启动课程的那个终端里把两者都设好：
- en: |-
    In Windows PowerShell, write each as `$env:HF_ENDPOINT = "https://hf-mirror.com"`. The settings last until the terminal
    closes. `HF_ENDPOINT` is read when the library is imported, so if Jupyter is already running, stop it and start it again.
  zh: |-
    在 Windows PowerShell 里，每一项都写成 `$env:HF_ENDPOINT = "https://hf-mirror.com"` 的形式。这些设置在终端关闭前一直有效。`HF_ENDPOINT` 是在导入库时读取的，所以如果 Jupyter 已经在运行，请停掉再重新启动。
- en: |-
    The first mirror is Tsinghua University's, and the second is run by a third party. Neither has been tried with this
    course. The course's models need no token, and one that you have saved would be sent to the mirror:
    `HF_HUB_DISABLE_IMPLICIT_TOKEN=1` prevents that.
  zh: |-
    第一个是清华大学的镜像，第二个由第三方运营。两者都没有配合本课程试过。课程用的模型不需要访问令牌，而你保存过的令牌会被发送给镜像：设置 `HF_HUB_DISABLE_IMPLICIT_TOKEN=1` 可以避免。
- en: |-
    On Linux without an NVIDIA card, set-up first asks download.pytorch.org for torch, whatever the mirror. If that site is
    slow, `python course.py setup --cuda` takes the larger build from the mirror, and it works without a card too.
  zh: |-
    在没有 NVIDIA 显卡的 Linux 上，不管设了什么镜像，安装时都会先向 download.pytorch.org 请求 torch。如果该网站很慢，`python course.py setup --cuda` 会从镜像获取较大的那个版本，它没有显卡也能用。
- en: |-
    ## What has been tried
  zh: |-
    ## 哪些已经试过
- en: |-
    Everything below ran on Linux, on a CPU.
  zh: |-
    以下各项都是在 Linux 的 CPU 上运行的。
- en: |-
    Route
  zh: |-
    方式
- en: |-
    Tried
  zh: |-
    试过
- en: |-
    Not tried
  zh: |-
    没试过
- en: |-
    Colab
  zh: |-
    Colab
- en: |-
    `python tools/on_a_card.py T4` installs the course through its first cell, and runs the lessons and solutions on a simulated T4, with Python 3.13 and [Colab's versions](../tools/colab-versions.txt), torchao 0.10 included
  zh: |-
    `python tools/on_a_card.py T4` 经由第一个单元格安装课程，并在模拟的 T4 上运行各课和参考答案，使用 Python 3.13 和 [Colab 的各库版本](../tools/colab-versions.txt)，包括 torchao 0.10
- en: |-
    Colab itself: its real GPU, its display of widgets, its other libraries, the badges and links
  zh: |-
    Colab 本身：它真实的 GPU、控件的显示、其他的库，以及徽章和链接
- en: |-
    Windows and macOS
  zh: |-
    Windows 和 macOS
- en: |-
    `python tools/platforms.py` downloads a consistent set of wheels for each, for Python 3.11 to 3.13
  zh: |-
    `python tools/platforms.py` 能为每个系统下载一套互相兼容的 wheel，适用于 Python 3.11 到 3.13
- en: |-
    Running anything there. The GitHub workflow that does so has passed actionlint, and has never run
  zh: |-
    在这些系统上实际运行任何东西。负责此事的 GitHub workflow 通过了 actionlint，但从未运行过
- en: |-
    The CPU build on Linux
  zh: |-
    Linux 上的 CPU 版
- en: |-
    The command, with the same wheel served from a local folder
  zh: |-
    安装命令本身，同一个 wheel 改由本地文件夹提供
- en: |-
    The download from download.pytorch.org
  zh: |-
    从 download.pytorch.org 下载
- en: |-
    A stick
  zh: |-
    U 盘
- en: |-
    Set-up and lesson 00 with no network, an empty cache and a read-only folder
  zh: |-
    在没有网络、缓存为空、文件夹只读的条件下完成安装和第 00 课
- en: |-
    A real FAT or exFAT stick
  zh: |-
    真正的 FAT 或 exFAT U 盘
- en: |-
    A wheel, a git URL
  zh: |-
    wheel、git URL
- en: |-
    The commands and the three instruments, in a new environment outside the clone
  zh: |-
    在仓库之外的新环境里运行各条命令和三件测量工具
- en: |-
    A git host: the URL was a local one
  zh: |-
    git 托管平台：试的 URL 是本地的
