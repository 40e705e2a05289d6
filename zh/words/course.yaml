format: 1
passages:
- en: |-
    *A model translated this page from English. Code, figures and most of what the code prints are in English, and so is any passage that has changed since.*
  zh: |-
    *本页由模型从英文翻译而来（model-translated）。代码、图和代码打印的大部分内容仍是英文；原文后来改动过的段落也显示英文。*
- en: |-
    Drag the slider to your guess.
  zh: |-
    把滑块拖到你猜的位置。
- en: |-
    Your guess is final, because you have seen the answer.
  zh: |-
    你已经看过答案，猜测不能再改了。
- en: |-
    The answer has been shown. You can still guess, but it is not recorded.
  zh: |-
    答案已经显示过了。你仍然可以猜，但不会被记录。
- en: |-
    Your guess, after the answer was shown
  zh: |-
    你的猜测（在答案显示之后）
- en: |-
    Your guess is saved.
  zh: |-
    你的猜测已保存。
- en: |-
    Your guess is kept until the kernel stops.
  zh: |-
    你的猜测会保留到内核停止。
- en: |-
    Your guess
  zh: |-
    你的猜测
- en: |-
    none (the slider was not moved)
  zh: |-
    无（没有拖动滑块）
- en: |-
    Measured
  zh: |-
    实测
- en: |-
    Estimated
  zh: |-
    估算
- en: |-
    Modelled
  zh: |-
    模拟
- en: |-
    Measured and estimated
  zh: |-
    实测加估算
- en: |-
    Estimated and measured
  zh: |-
    估算加实测
- en: |-
    holds
  zh: |-
    成立
- en: |-
    false
  zh: |-
    不成立
- en: |-
    depends
  zh: |-
    看情况
- en: |-
    not settled here
  zh: |-
    这里无法定论
- en: |-
    At its fullest, how much memory does one training step take?
  zh: |-
    一个训练步最多会占多少显存？
- en: |-
    Now switch mixed precision on. What is the peak?
  zh: |-
    现在打开混合精度，峰值是多少？
- en: |-
    % of fp32
  zh: |-
    %（以 fp32 为基准）
- en: |-
    What is the peak with 8-bit AdamW?
  zh: |-
    换成 8 位 AdamW，峰值是多少？
- en: |-
    % of AdamW's
  zh: |-
    %（以 AdamW 为基准）
- en: |-
    Going from rank 8 to rank 64, how much does the step's peak grow?
  zh: |-
    秩从 8 调到 64，这一步的峰值会涨多少？
- en: |-
    % more
  zh: |-
    %（涨幅）
- en: |-
    What is the peak of the same step with QLoRA?
  zh: |-
    同样的一步改用 QLoRA，峰值是多少？
- en: |-
    % of 16-bit LoRA
  zh: |-
    %（以 16 位 LoRA 为基准）
- en: |-
    From 2,048 tokens to 4,096, by what factor does the peak grow?
  zh: |-
    从 2,048 个 token 加到 4,096 个，峰值会变成几倍？
- en: |-
    times
  zh: |-
    倍
- en: |-
    How much of the step's peak does flash attention save?
  zh: |-
    flash attention 能省掉这一步峰值的多少？
- en: |-
    How much arithmetic does it take with checkpointing?
  zh: |-
    开了梯度检查点，计算量是多少？
- en: |-
    % of the plain step
  zh: |-
    %（以不开时为基准）
- en: |-
    On three devices with DDP, what is the peak on each?
  zh: |-
    在三个设备上跑 DDP，每个设备的峰值是多少？
- en: |-
    % of one device
  zh: |-
    %（以单设备为基准）
- en: |-
    What share of a LoRA step's time do the large matrix products take?
  zh: |-
    一步 LoRA 的耗时里，大矩阵乘法占多少？
- en: |-
    At which step does the run die?
  zh: |-
    训练会在第几步挂掉？
- en: |-
    How much is reserved by the end?
  zh: |-
    到最后，已预留的显存有多少？
- en: |-
    % of the allocated peak
  zh: |-
    %（以已分配的峰值为基准）
- en: |-
    How many times the budget does that script need?
  zh: |-
    这个脚本需要的显存是预算的几倍？
- en: |-
    How much of that memory is left with all three?
  zh: |-
    三样都用上之后，这部分显存还剩多少？
- en: |-
    How much memory does a LoRA step of the MoE take?
  zh: |-
    这个 MoE 跑一步 LoRA 要多少显存？
- en: |-
    × its dense twin's
  zh: |-
    倍（以稠密孪生版为基准）
- en: |-
    What is the peak of a DPO step on one pair?
  zh: |-
    在一个偏好对上跑一步 DPO，峰值是多少？
- en: |-
    % of the SFT step
  zh: |-
    %（以 SFT 为基准）
