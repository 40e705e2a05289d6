format: 1
passages:
- en: |-
    # Teaching a workshop
  zh: |-
    # 开一场工作坊
- en: |-
    The plans and the expected guesses on this page are the authors' judgement. No class has tried them yet.
  zh: |-
    本页的方案和预计的猜测都只是作者的判断，还没有在任何课堂上试过。
- en: |-
    ## A week ahead
  zh: |-
    ## 提前一周
- en: |-
    Send this, with the address of your copy of the repository filled in:
  zh: |-
    把下面这段话发给学员，并填上你那份仓库的地址：
- en: |-
    > We will measure why fine-tuning runs out of GPU memory, on your own laptop. You need no GPU: only Python 3.11 to 3.13,
    > 8 GB of RAM and 3 GB of free disk (15 GB on Linux with an NVIDIA card). Please do this at home, because the download is large:
    >
    >     git clone ADDRESS vramlab
    >     cd vramlab
    >     python course.py setup
    >     .venv/bin/vramlab fetch        (on Windows: .venv\Scripts\vramlab fetch)
    >     python course.py check
    >
    > If the last does not end with "ready", follow what it says, or send me its output. On an Intel Mac or a locked-down
    > laptop, tell me, and we will use Colab. If you have a run that failed, bring its config and its error.
  zh: |-
    > 我们将在你自己的笔记本电脑上，测量微调为什么会显存不足。不需要 GPU：只要 Python 3.11 到 3.13、8 GB 内存和 3 GB 空闲磁盘（装有 NVIDIA 显卡的 Linux 需要 15 GB）。下载量很大，请在家里先做完：
    >
    >     git clone ADDRESS vramlab
    >     cd vramlab
    >     python course.py setup
    >     .venv/bin/vramlab fetch        (on Windows: .venv\Scripts\vramlab fetch)
    >     python course.py check
    >
    > 如果最后一条命令没有以“ready”结束，请照它的提示做，或者把输出发给我。如果你用的是 Intel 的 Mac 或权限受限的电脑，请告诉我，我们改用 Colab。如果你有失败过的训练，请带上它的配置和报错。
- en: |-
    Someone will not have done it. Bring [a stick](installing.md#from-a-stick) with the models, a
    clone of the repository, and wheels for each platform that you expect. Put those who still cannot run it beside someone
    who can: the notebooks in `notebooks/` can be read with their outputs.
  zh: |-
    总会有人没有准备好。带上[一个 U 盘](installing.md#from-a-stick)，里面放好模型、仓库的一份克隆，以及你预计会遇到的每种平台的 wheel。仍然跑不起来的人，就安排坐在跑得起来的人旁边：`notebooks/` 里的笔记本带着输出，可以直接阅读。
- en: |-
    ## Plans
  zh: |-
    ## 方案
- en: |-
    Project your own copy from `python course.py`. It has no outputs, so it gives no guess away. At each guess, ask for a show
    of hands before anyone runs the next cell. "★" means the sections with that mark. A lab is without its stretch. Each slot
    has at least 15% more time than its lesson and lab state.
  zh: |-
    用 `python course.py` 打开你自己的副本来投影。它没有输出，所以不会泄露答案。每到猜测题，先请大家举手表态，再运行下一个单元格。“★”指带这个标记的小节。实验不含进阶题。每个时段都比课程和实验标明的时间至少多出 15%。
- en: |-
    Each plan also has [slides](website.md#slides), with the notes at the end of this page as speaker notes.
  zh: |-
    每个方案还配有[幻灯片](website.md#slides)，本页末尾的说明就是讲者备注。
- en: |-
    ### 90 minutes
  zh: |-
    ### 90 分钟
- en: |-
    Start
  zh: |-
    开始
- en: |-
    Minutes
  zh: |-
    分钟
- en: |-
    What
  zh: |-
    内容
- en: |-
    `python course.py check`, and who has run out of memory
  zh: |-
    `python course.py check`，问问谁遇到过显存不足
- en: |-
    Lab 07, in pairs
  zh: |-
    实验 07，两人一组
- en: |-
    Their own errors, in `start_here`
  zh: |-
    在 `start_here` 里诊断学员自己的报错
- en: |-
    ### Three hours
  zh: |-
    ### 三小时
- en: |-
    Break
  zh: |-
    休息
- en: |-
    12 ★, and their own runs
  zh: |-
    12 ★，以及学员自己的训练
- en: |-
    ### A full day
  zh: |-
    ### 一整天
- en: |-
    00 and its lab
  zh: |-
    00 及其实验
- en: |-
    Lunch
  zh: |-
    午餐
- en: |-
    07 and its lab
  zh: |-
    07 及其实验
- en: |-
    The [cheat sheet](cheat-sheet.md)
  zh: |-
    [速查表](cheat-sheet.md)
- en: |-
    ### Part two: a second morning
  zh: |-
    ### 第二部分：再加一个上午
- en: |-
    For a class that has done at least the ★ lessons. These lessons do not depend on each other, so take those that match the
    class's work.
  zh: |-
    适合至少学完了 ★ 课程的班级。这几课互不依赖，挑与学员工作相关的来讲即可。
- en: |-
    The [cheat sheet](cheat-sheet.md), as a reminder
  zh: |-
    用[速查表](cheat-sheet.md)复习
- en: |-
    13 and its lab
  zh: |-
    13 及其实验
- en: |-
    14 and its lab
  zh: |-
    14 及其实验
- en: |-
    15 and its lab
  zh: |-
    15 及其实验
- en: |-
    Each lab ends with a summary that a learner can paste to you, and [`vramlab progress`](your-copy.md#progress) lists all
    their lessons, guesses and exercises. Give it several copies for one table of the class. A guess is final once its answer has been shown, so
    [start afresh](your-copy.md#progress) before you project a copy that you rehearsed in. The answers are in `labs/solutions/`, in their copy too.
  zh: |-
    每个实验的最后都有一份小结，学员可以粘贴给你；[`vramlab progress`](your-copy.md#progress) 会列出他们所有的课程、猜测和练习。给它多个副本，就能得到全班的一张表。答案一旦显示，猜测就不能再改，所以如果你排练过，投影之前请[重新开始](your-copy.md#progress)。答案在 `labs/solutions/` 里，学员的副本里也有。
- en: |-
    ## How long it takes
  zh: |-
    ## 需要多长时间
- en: |-
    Each lesson and lab states its own minutes. They come from this rule, and no person has been timed.
  zh: |-
    每一课和每个实验都标明了自己的分钟数。这些数字按下面的规则算出，没有给真人计过时。
- en: |-
    Takes
  zh: |-
    用时
- en: |-
    Words, in the text and in what the cells print
  zh: |-
    英文正文和单元格输出里的单词
- en: |-
    1 minute for 110
  zh: |-
    每 110 个 1 分钟
- en: |-
    Lines of code to read, without imports and folded cells
  zh: |-
    要读的代码行，不含导入语句和折叠的单元格
- en: |-
    1 minute for 10
  zh: |-
    每 10 行 1 分钟
- en: |-
    A figure; a widget
  zh: |-
    一张图；一个控件
- en: |-
    Half a minute; 2 minutes
  zh: |-
    半分钟；2 分钟
- en: |-
    Lines of code to write in a lab, as in its solution
  zh: |-
    实验里要写的代码行，按参考答案计
- en: |-
    1.5 minutes each
  zh: |-
    每行 1.5 分钟
- en: |-
    Running all of a lesson's cells
  zh: |-
    运行一课的全部单元格
- en: |-
    As long as they took on a CPU, when the lesson was built
  zh: |-
    生成这一课时，它们在 CPU 上实际用掉的时间
- en: |-
    A folded "Note" or "Extra", the hints and the sources do not count. A lesson may take 35 minutes, and a ★ core 20.
  zh: |-
    折叠的“注”和“选读”、提示以及参考资料都不计入。一课最多 35 分钟，★ 核心内容最多 20 分钟。
- en: |-
    ## Lesson by lesson
  zh: |-
    ## 逐课说明
- en: |-
    The minutes are for the ★ core, the whole lesson, and the lab without its stretch. Talk over a slow cell while it runs. The right answers to the guesses are in the
    stored notebooks.
  zh: |-
    三个分钟数依次对应 ★ 核心内容、整课和不含进阶题的实验。慢的单元格运行时可以接着讲。猜测题的正确答案在保存好的笔记本里。
- en: |-
    The wrong guess to expect
  zh: |-
    常见的错误猜测
- en: |-
    A question for discussion
  zh: |-
    讨论题
- en: |-
    When late, cut
  zh: |-
    时间不够就跳过
- en: |-
    About twice the weights: the gradients, and no more
  zh: |-
    大约是权重的两倍：只多了梯度
- en: |-
    Which component would a second GPU reduce?
  zh: |-
    加第二张卡能减少哪一部分？
- en: |-
    "Explain"
  zh: |-
    “讲原理”
- en: |-
    50%: "mixed precision halves it"
  zh: |-
    50%：“混合精度能省一半”
- en: |-
    If it saves so little, why does everyone use it?
  zh: |-
    既然省得这么少，为什么人人都用？
- en: |-
    "The price"
  zh: |-
    “代价”
- en: |-
    25%, the share of the state alone
  zh: |-
    25%，只算了优化器状态的比例
- en: |-
    When is a full fine-tune with a small optimizer better than LoRA?
  zh: |-
    什么时候用小优化器做全量微调比 LoRA 更好？
- en: |-
    Several hundred percent more
  zh: |-
    多出百分之几百
- en: |-
    Why does freeze tuning train more and take less?
  zh: |-
    为什么冻结微调训练的参数更多，占的显存却更少？
- en: |-
    "Three settings that matter more"
  zh: |-
    “三项更要紧的设置”
- en: |-
    Exactly 25%, from 4 bits against 16
  zh: |-
    正好 25%，因为是 4 位对 16 位
- en: |-
    A larger model in 4 bits, or a smaller one in 16? How would you find out?
  zh: |-
    用 4 位的大模型，还是 16 位的小模型？你会怎么验证？
- en: |-
    "Merging"
  zh: |-
    “合并”
- en: |-
    Twice
  zh: |-
    两倍
- en: |-
    What would you ask the author of the case, in what order?
  zh: |-
    你会问这个案例的作者哪些问题？按什么顺序？
- en: |-
    About 30%, the forums' figure
  zh: |-
    大约 30%，论坛上的说法
- en: |-
    How can a fix remove a component and not lower the peak?
  zh: |-
    一项改动为什么能去掉一个组成部分，却不降低峰值？
- en: |-
    The blockwise code, which the lab covers
  zh: |-
    分块计算的代码，实验里会讲
- en: |-
    200%: "it does everything twice"
  zh: |-
    200%：“所有计算都做两遍”
- en: |-
    With all three fixes on, what is left to reduce?
  zh: |-
    三项改动都用上之后，还有什么可以减？
- en: |-
    33%: "three cards share the load"
  zh: |-
    33%：“三张卡分担”
- en: |-
    For the same money, two small cards or one large?
  zh: |-
    同样的钱，买两张小卡还是一张大卡？
- en: |-
    "Explain". Start the two slow cells early
  zh: |-
    “讲原理”。两个慢的单元格请提前启动
- en: |-
    Near 100%, like their share of the FLOPs
  zh: |-
    接近 100%，和它们在 FLOPs 里的占比一样
- en: |-
    GPU-Util shows 100%. What do you still not know?
  zh: |-
    GPU-Util 显示 100%。你还有什么不知道？
- en: |-
    "Ten hours per epoch"
  zh: |-
    “一个 epoch 十小时”
- en: |-
    The step with the longest sample
  zh: |-
    最长的样本所在的那一步
- en: |-
    Truncate, drop or split the long samples: what does each teach the model?
  zh: |-
    长样本是截断、丢弃还是拆分：每种做法会教给模型什么？
- en: |-
    "Padding" and the packing proof
  zh: |-
    “填充”和打包的证明
- en: |-
    About 110%
  zh: |-
    大约 110%
- en: |-
    Why did restarting the job "fix" it?
  zh: |-
    为什么重启任务就“修好”了？
- en: |-
    "Scale up"
  zh: |-
    “放大到真实规模”
- en: |-
    That one fix is enough
  zh: |-
    以为一项改动就够了
- en: |-
    Which fix would you undo first on a larger card?
  zh: |-
    换成更大的卡，你会先撤销哪项改动？
- en: |-
    "The doctor". Start the training early
  zh: |-
    “诊断工具”。请提前启动训练
- en: |-
    About 70%: "a library cannot change much"
  zh: |-
    大约 70%：“一个库改变不了多少”
- en: |-
    The run fits, but a step takes over a minute. What would you give up for speed?
  zh: |-
    显存放得下了，但一步要一分多钟。为了速度，你愿意放弃什么？
- en: |-
    "The other three replies"
  zh: |-
    “另外三条回复”
- en: |-
    The same as the twin: "only 3B is active"
  zh: |-
    和对照的稠密模型一样：“只激活 3B”
- en: |-
    If it needs the memory of a 30B model, why choose it?
  zh: |-
    既然它需要 30B 模型的显存，为什么还选它？
- en: |-
    200% or more: two sequences and two models
  zh: |-
    200% 或更多：两条序列、两个模型
- en: |-
    Your GRPO run dies after six hours. What has changed since the first step?
  zh: |-
    你的 GRPO 训练跑了六小时后挂了。和第一步相比，什么变了？
- en: |-
    Each lesson ends with two or three questions with hidden answers, which also work as a quiz for the room.
    [The cases' pages](cases/README.md) give the background to each lesson's opening.
  zh: |-
    每课最后有两三道隐藏了答案的题目，也可以用作课堂小测。[各个案例的页面](cases/README.md)介绍了每课开头的背景。
