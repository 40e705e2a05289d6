format: 1
passages:
- en: |-
    # Your copy of the course
  zh: |-
    # 你的课程副本
- en: |-
    `python course.py` keeps your copy in `my-course/`. `vramlab init DIR` makes one anywhere. It has the lessons, the labs,
    their solutions and these pages, with the outputs cleared.
  zh: |-
    `python course.py` 把你的副本放在 `my-course/` 里。`vramlab init DIR` 可以在任何地方创建一份。副本里有各课、实验、参考答案和这些文档页，输出都已清空。
- en: |-
    ## Coming back
  zh: |-
    ## 下次回来时
- en: |-
    Python forgets its variables when JupyterLab stops, so a saved widget shows as a line of text. Click the cell where you left
    off, and choose Run ▸ Run All Above Selected Cell. Your guesses and lab results are still there.
  zh: |-
    JupyterLab 一停，Python 就会忘掉所有变量，所以保存过的控件只显示为一行文字。点一下上次停下的单元格，再选 Run ▸ Run All Above Selected Cell。你的猜测和实验结果都还在。
- en: |-
    Closing a tab does not stop its kernel. A finished lesson holds up to 700 MiB of RAM, and more with torch's CUDA build,
    until you choose Kernel ▸ Shut Down Kernel.
  zh: |-
    关掉标签页不会停止它的内核（kernel）。在你选择 Kernel ▸ Shut Down Kernel 之前，跑完的一课最多会占着 700 MiB 内存，用 CUDA 版的 torch 还会更多。
- en: |-
    ## Progress
  zh: |-
    ## 学习进度
- en: |-
    `vramlab progress [DIR] [--name NAME]` prints what you have done, to hand to a teacher. Without `DIR` it looks in this folder,
    and then in `my-course`. A lesson is finished when its last cell has run. Runs in `labs/solutions/` do not count.
    Part two, from lesson 13 on, has totals of its own.
  zh: |-
    `vramlab progress [DIR] [--name NAME]` 会打印你完成的内容，可以交给老师。不给 `DIR` 时，它先找当前文件夹，再找 `my-course`。一课的最后一个单元格运行过，就算学完。在 `labs/solutions/` 里运行的不算。从第 13 课开始的第二部分单独统计。
- en: |-
    For a class, name several copies: `vramlab progress class/*` prints one table, with a row for each. A folder that holds only a
    learner's `vramlab-progress.json` is enough. With `--json`, `copies` has each folder's record, and `unread` says why one is left out.
  zh: |-
    给整个班级看时，可以列出多个副本：`vramlab progress class/*` 会输出一张表，每个副本一行。文件夹里只有学员的 `vramlab-progress.json` 也可以。加上 `--json` 时，`copies` 里是每个文件夹的记录，`unread` 说明某个文件夹为什么被略过。
- en: |-
    A guess is final once its answer has been shown. A later guess, or a later answer, is not recorded. To start afresh, shut the kernels down and rename `vramlab-progress.json`.
  zh: |-
    答案一旦显示，猜测就不能再改。之后的猜测或答案都不会被记录。想从头再来，请先关闭所有内核，再给 `vramlab-progress.json` 改个名字。
- en: |-
    Outside a copy, as on Colab, guesses and results last until the kernel stops. So they do if the file cannot be written. A
    damaged file is renamed to `vramlab-progress.damaged.json`, and a new one begins.
  zh: |-
    在副本之外，比如在 Colab 上，猜测和结果只保留到内核停止。文件写不进去时也是如此。损坏的文件会被改名为 `vramlab-progress.damaged.json`，然后新建一个。
- en: |-
    ## Updates
  zh: |-
    ## 更新
- en: |-
    After `git pull`, run `python course.py` or `vramlab init DIR` again. It says what it did.
  zh: |-
    `git pull` 之后，再运行一次 `python course.py` 或 `vramlab init DIR`。它会说明做了什么。
- en: |-
    Your file
  zh: |-
    你的文件
- en: |-
    Becomes
  zh: |-
    会变成
- en: |-
    Missing
  zh: |-
    不存在
- en: |-
    Today's version. So for a fresh copy of a lesson, rename yours
  zh: |-
    最新版本。所以想要一份全新的课，把你的那份改个名字即可
- en: |-
    Not edited
  zh: |-
    没改过
- en: |-
    Today's version. If you have run it, your run is kept as `backups/NAME.old.ipynb`
  zh: |-
    最新版本。如果你运行过它，那次运行会保存为 `backups/NAME.old.ipynb`
- en: |-
    Edited
  zh: |-
    改过
- en: |-
    Stays. Today's version is put beside it, once, as `NAME.new.ipynb`
  zh: |-
    保持不动。最新版本会以 `NAME.new.ipynb` 为名放在旁边，只放一次
- en: |-
    A notebook is edited when the text of a cell has changed. Running it is not editing it.
  zh: |-
    单元格的文字变了，notebook 才算改过。只是运行不算修改。
- en: |-
    ## Language
  zh: |-
    ## 语言
- en: |-
    `python course.py --lang zh` and `vramlab init DIR --lang zh` make a Chinese copy, with the same file names and the same
    code. A model translated it. The copy remembers its language, so later updates need no `--lang`.
  zh: |-
    `python course.py --lang zh` 和 `vramlab init DIR --lang zh` 会创建中文副本，文件名和代码都与英文版相同。它由模型翻译。副本会记住自己的语言，以后更新时不必再加 `--lang`。
- en: |-
    Giving another language to an existing copy is an [update](#updates) like any other: what you have edited stays, and so
    does your progress. `--lang en` goes back to English.
  zh: |-
    给已有的副本指定另一种语言，就是一次普通的[更新](#updates)：你改过的文件会保留，学习进度也会保留。用 `--lang en` 可以换回英文。
- en: |-
    The guesses and the verdicts on advice are in Chinese too. Figures, the other widgets, the labs' checks, the doctor and the
    commands stay in English. So does a passage whose English has changed since it was [translated](translating.md).
  zh: |-
    “猜一猜”和对论坛建议的结论也是中文的。图、其他控件、实验的检查结果、诊断工具（doctor）和各条命令仍是英文。[翻译](translating.md)之后英文原文又改过的段落，也显示英文。
- en: |-
    ## What it adds to Jupyter
  zh: |-
    ## 它给 Jupyter 加了什么
- en: |-
    The install puts two small files in the environment's `etc/` folder. They act only in a copy of the course.
  zh: |-
    安装时会在环境的 `etc/` 文件夹里放两个小文件。它们只在课程副本里起作用。
- en: |-
    Where
  zh: |-
    位置
- en: |-
    Effect
  zh: |-
    效果
- en: |-
    The kernel
  zh: |-
    内核
- en: |-
    An interrupt or a cell run too early gives a short message. Freed memory goes back to the system after each cell
  zh: |-
    中断运行或过早运行某个单元格时，给出简短的提示。每个单元格结束后，把释放的内存还给系统
- en: |-
    JupyterLab
  zh: |-
    JupyterLab
- en: |-
    Widgets are saved as text. If JupyterLab was started at the top of the copy, your work is saved every few seconds, pages open rendered, a lab's tab says "Lab", and a widget without a kernel says so
  zh: |-
    控件以文字形式保存。如果 JupyterLab 是在副本的顶层启动的，你的工作每隔几秒就会保存一次，文档页打开时就是渲染好的，实验的标签页会标上“Lab”，没有内核的控件也会给出说明
- en: |-
    ## Formats
  zh: |-
    ## 文件格式
- en: |-
    Both files are JSON, with `"format": 1`. A file with a higher number is never changed.
  zh: |-
    两个文件都是 JSON，带有 `"format": 1`。版本号更高的文件绝不会被改动。
- en: |-
    File
  zh: |-
    文件
- en: |-
    Key
  zh: |-
    键
- en: |-
    Holds
  zh: |-
    内容
- en: |-
    A path inside the copy
  zh: |-
    副本内的一个路径
- en: |-
    For each finished lesson's number: `date`
  zh: |-
    对每个已学完的课号：`date`
- en: |-
    For each question: `lesson`, `value`, `guess` and `answer` as shown, `date`. `guess` is empty if the answer came first
  zh: |-
    对每个问题：`lesson`、`value`、所显示的 `guess` 和 `answer`，以及 `date`。如果答案先显示，`guess` 为空
- en: |-
    For each number, such as `"00.1"`: `status`, `message`, `date`
  zh: |-
    对每个编号，如 `"00.1"`：`status`、`message`、`date`
- en: |-
    For each file: a fingerprint of every version that the copy was given, with the latest last
  zh: |-
    对每个文件：副本收到过的每个版本的指纹，最新的排在最后
- en: |-
    `"en"` or `"zh"`. Without it, English
  zh: |-
    `"en"` 或 `"zh"`。没有这个键就是英文
