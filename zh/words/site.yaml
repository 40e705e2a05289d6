# The website's own pages and the slides' own words. Model-translated.
format: 1
passages:
- en: Why does fine-tuning run out of GPU memory?
  zh: 微调为什么会显存不足？
- en: A course on why fine-tuning a language model runs out of GPU memory or runs slowly.
  zh: 一门课程：语言模型微调为什么会显存不足，为什么跑得慢。
- en: VRAM Lab is a course on why fine-tuning a language model runs out of memory or runs slowly. You measure each factor on a real small model, derive the formula, and scale it to 7B and 32B. No GPU is needed.
  zh: VRAM Lab 是一门课程，讲语言模型微调为什么会显存（GPU memory）不足、为什么跑得慢。你在一个真实的小模型上逐项测量，推出公式，再放大到 7B 和 32B。不需要 GPU。
- en: My run died
  zh: 训练挂了
- en: Paste the error. Get its cause and a fix.
  zh: 贴上报错，得到原因和解决办法。
- en: Will it fit?
  zh: 显存够不够？
- en: Choose a model and a card. See the memory and the time.
  zh: 选好模型和显卡，看显存和耗时。
- en: Take the course
  zh: 开始上课
- en: Guess first, and then measure. About half an hour a lesson.
  zh: 先猜，再测量。每课大约半小时。
- en: The weights fit the card, and yet a training step does not.
  zh: 权重放得下，一步训练却放不下。
- en: See how to make this run fit
  zh: 看看怎样让它放得下
- en: Were you given advice on a forum?
  zh: 论坛上有人给了你建议？
- en: See whether it holds
  zh: 看看是否成立
- en: 'Part one: the method'
  zh: 第一部分：方法
- en: 'Part two: newer kinds of job'
  zh: 第二部分：较新的训练任务
- en: Each lesson tests some common advice, and has a lab. Short of time? The ★ lessons each mark a core of at most 20 minutes.
  zh: 每一课都检验一些常见的建议，并配有一个实验。时间不够？带 ★ 的课都标出了不超过 20 分钟的核心部分。
- en: Show this section
  zh: 展开这一节
- en: Run it yourself
  zh: 自己动手运行
- en: These pages show stored outputs. To run the lessons and have your labs checked, you need Python and one command.
  zh: 这些页面显示的是保存好的输出。要自己运行课程、让实验得到检查，只需要 Python 和一条命令。
- en: How to install
  zh: 如何安装
- en: How far can you trust an estimate?
  zh: 估算有多可信？
- en: See the errors against real GPUs
  zh: 看看与真实 GPU 相比的误差
- en: Learners
  zh: 学员
- en: Your own run
  zh: 你自己的训练
- en: Teachers and teams
  zh: 教师与团队
- en: Sceptics
  zh: 想核实的人
- en: Contributors
  zh: 贡献者
- en: Language
  zh: 语言
- en: Translated by a model. The figures and the doctor's sentences are still in English.
  zh: 本版由模型翻译。图、代码的输出和诊断工具的语句仍是英文。
- en: This page has not been translated yet.
  zh: 本页还没有翻译。
- en: 'Nothing here has run on a GPU: every measurement is from a CPU, and every figure names its source.'
  zh: 本课程从未在 GPU 上运行过：所有测量都来自 CPU，每张图都注明了来源。
- en: On this page
  zh: 本页目录
- en: Skip to content
  zh: 跳到正文
- en: Home
  zh: 首页
- en: Next
  zh: 下一页
- en: Previous
  zh: 上一页
- en: Made with
  zh: 构建工具：
- en: <a href="https://www.sphinx-doc.org/">Sphinx</a> and
  zh: <a href="https://www.sphinx-doc.org/">Sphinx</a> 和
- en: Show the code
  zh: 显示代码
- en: Hide the code
  zh: 隐藏代码
- en: Copy
  zh: 复制
- en: Copied
  zh: 已复制
- en: Open in Colab
  zh: 在 Colab 中打开
- en: Run it on your computer
  zh: 在你的电脑上运行
- en: This lesson's lab
  zh: 本课的实验
- en: The solution, with its outputs
  zh: 参考答案（含输出）
- en: Back to the lab
  zh: 回到实验
- en: solution
  zh: 参考答案
- en: passed
  zh: 通过
- en: Lesson {0}
  zh: 第 {0} 课
- en: A link to share
  zh: 可以分享的链接
- en: Commit to this guess
  zh: 就猜这个
- en: Skip the guess
  zh: 跳过，不猜
- en: Read on, or
  zh: 继续往下读，或者
- en: jump to the answer
  zh: 跳到答案
- en: Guess again
  zh: 重新猜
- en: Write your guess down, and then read on.
  zh: 先写下你的猜测，再往下读。
- en: The measurement is hidden until you have made your guess.
  zh: 先做出猜测，才会显示测量结果。
- en: 'Loading Python into this page: about 8 MB, once.'
  zh: 正在把 Python 载入本页：约 8 MB，只需一次。
- en: Python could not answer. Check the connection, and load the page again.
  zh: Python 没能给出回答。请检查网络，然后刷新页面。
- en: 'A browser runs Python only in a page that comes from a server. In the site''s folder, run:'
  zh: 浏览器只能在来自服务器的页面里运行 Python。请在网站所在的文件夹里运行：
- en: The controls need JavaScript.
  zh: 这些控件需要 JavaScript。
- en: Describe a run before you rent the GPU. Every number here is estimated, by the course's own formulas.
  zh: 租 GPU 之前，先描述一下你的训练。这里的每个数字都是用本课程的公式估算的。
- en: Copy a link to this setup
  zh: 复制这套配置的链接
- en: What should I change?
  zh: 该改什么？
- en: How long will it take?
  zh: 要跑多久？
- en: Settings to copy
  zh: 可以直接复制的设置
- en: What should I rent?
  zh: 该租什么卡？
- en: For each card, the search finds the fewest GPUs that take your run. With today's prices, the cheapest comes first.
  zh: 对每种卡，搜索会找出跑得了这次训练的最少 GPU 数。填上今天的价格，最便宜的就排在最前面。
- en: Search the cards
  zh: 搜索显卡
- en: What the settings mean
  zh: 各项设置的含义
- en: A scale model
  zh: 缩比模型
- en: What trains
  zh: 训练哪些部分
- en: Precision and optimizer
  zh: 精度与优化器
- en: Inside a step
  zh: 一步之内
- en: DPO and GRPO
  zh: DPO 与 GRPO
- en: Several GPUs
  zh: 多卡
- en: Try this
  zh: 试试这个
- en: Choose one line, and make every change in it. Those that leave the training as it was come first.
  zh: 任选一条，并做完其中的每一项改动。不改变训练结果的排在前面。
- en: It fits, so nothing has to change.
  zh: 放得下，什么都不用改。
- en: The address has a bad value.
  zh: 网址里有不合法的值。
- en: Correct the address, or move any control to go on without that value.
  zh: 请改正网址；也可以调整任意控件，不用这个值继续。
- en: The address names no GPU. Choose yours in the menu.
  zh: 网址里没有指定 GPU，请在菜单里选择。
- en: Give the number of samples in your data set, 1 or more.
  zh: 请填写数据集的样本数，至少为 1。
- en: Paste the error, and get its cause, a fix in your trainer's own settings, and the lesson that explains it. Your text is read in this page. It is never run, and never sent anywhere.
  zh: 贴上报错，就能得到原因、用你的训练框架自己的设置写出的解决办法，以及讲解它的那一课。你的文字只在本页内读取，不会被执行，也不会发送到任何地方。
- en: The error, and your command or config
  zh: 报错，以及你的命令或配置
- en: Paste the error with its traceback, and your command, YAML or Python. Any one of them is enough to start.
  zh: 贴上报错和 traceback，以及你的命令、YAML 或 Python 代码。有其中任何一样就可以开始。
- en: from the paste
  zh: 从粘贴的内容读取
- en: Number of GPUs
  zh: GPU 数量
- en: Correct what it read
  zh: 纠正它读到的内容
- en: Diagnose
  zh: 诊断
- en: Try an example
  zh: 试一个例子
- en: You have changed the text. Press Diagnose for a new answer.
  zh: 你改动了内容。请按“诊断”得到新的回答。
- en: As text, to paste into a forum
  zh: 纯文本，方便贴到论坛
- en: Cause
  zh: 原因
- en: Speed
  zh: 速度
- en: Settings
  zh: 设置
- en: Fixes
  zh: 解决办法
- en: One question
  zh: 一个问题
- en: Slides for a workshop
  zh: 工作坊幻灯片
- en: One deck for each workshop plan, made of the lessons' own guesses, diagrams, figures and key points. An answer never comes before its guess.
  zh: 每个工作坊方案各有一套幻灯片，内容取自课程里的猜测题、示意图、图表和要点。答案绝不会出现在猜测之前。
- en: 'The arrow keys move through a deck. Press S for the speaker notes, and F for the full screen. The slides need no network and no server: copy the site''s folder to a stick, and open a deck from there.'
  zh: 用方向键翻页。按 S 看讲者备注，按 F 全屏。幻灯片不需要网络，也不需要服务器：把网站文件夹拷到 U 盘，直接从那里打开即可。
- en: Teaching a workshop
  zh: 开一场工作坊
- en: '{0} minutes'
  zh: '{0} 分钟'
- en: Three hours
  zh: 三小时
- en: A full day
  zh: 一整天
- en: 'Part two: a second morning'
  zh: 第二部分：再加一个上午
- en: The plan
  zh: 日程
- en: 'The plan:'
  zh: 日程：
- en: 'When late, cut:'
  zh: 时间不够就跳过：
- en: 'The wrong guess to expect:'
  zh: 常见的错误猜测：
- en: 'To discuss:'
  zh: 讨论：
- en: Does this advice hold?
  zh: 这条建议成立吗？
- en: Key points
  zh: 要点
