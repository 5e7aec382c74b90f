"""Every key and its default: YOLOv5s with YOLOv5's recipe. The other configs start from this."""

from ml_collections import ConfigDict, FieldReference


def _or_auto(default: float | str) -> FieldReference:
    """A key that also takes "auto", for a value that follows from the data."""
    return FieldReference(default, field_type=object)


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0  # weights, order and augmentation; never the split
    config.epochs = _or_auto(100)  # passes over the training images
    config.patience = 100  # stop after this many epochs without a better score; 0 never does
    config.validate_every = _or_auto(1)  # in epochs; the last is always validated
    config.batch_size = 16  # over all devices
    # One side or (height, width), divisible by 32. Images are fitted inside it, undistorted.
    config.image_size = _or_auto(640)
    config.precision = "auto"  # float32 on a CPU, else bfloat16; or name either
    config.parallel = "jit"  # or pmap
    config.sync_batch_norm = True  # False is faster on many devices, but depends on their number
    # A workdir, a model file, or a YOLOv5's or ResNet's state dict; hf://OWNER/NAME downloads one.
    config.init_from = ""
    config.checkpoint_minutes = 10.0  # save this often between validations, as well as after each
    config.profile_steps = 0  # record this many early steps for Perfetto or TensorBoard
    config.max_skipped = 10  # non-finite steps in a row to skip; one more stops the run

    config.data = data = ConfigDict()
    data.path = ""  # a folder, a file such as data.yaml, tfds://NAME or synthetic://COUNT
    data.format = "auto"  # or voc, yolo, coco, labelme, cvat, tfds, where a folder holds several
    data.unlabelled = "skip"  # or clean: an image that has no labels is defect-free
    data.difficult = "auto"  # score or ignore such boxes; auto ignores only Pascal VOC's own
    data.similar_classes = "refuse"  # or allow, if names that look like typos are all meant
    data.window = ()  # (black, white) of images over 8 bits; empty takes it from the images
    # A folder with train.txt, val.txt and test.txt. Empty keeps the data's own splits and makes
    # any that it lacks; "new" makes all three.
    data.splits = ""
    data.group = ""  # a regular expression; file names that it matches alike stay in one split
    data.split_seed = 0
    data.val_fraction = 0.1
    data.test_fraction = 0.1
    data.pipeline = "auto"  # resident if the images fit in device memory, else tfdata
    data.augment_on = "auto"  # tfdata only: host (inside tf.data) or device (inside the step)

    # Large frames are cut into tiles, each of which is then fitted to image_size.
    config.tiles = tiles = ConfigDict()
    # A tile's longer side, in the frame's pixels; 0 trains on whole images. auto tiles only
    # where shrinking would lose the defects.
    tiles.size = _or_auto("auto")
    tiles.overlap = _or_auto("auto")  # the share of a tile's side that its neighbour has too
    tiles.clean_share = 0.25  # of the tiles that are trained on, those that show no defect

    config.model = model = ConfigDict()
    model.channels = _or_auto(3)  # or 1
    # Or darknet, darknet_tiny, elan, mobilenetv3, shufflenetv2, ghostnet.
    model.backbone = "yolov5"
    model.neck = "yolov5"  # or yolov3, elan; or yolov3_tiny, which has no output at stride 8
    model.widths = (32, 64, 128, 256, 512)  # the stem, then strides 4, 8, 16 and 32
    model.depths = (1, 2, 3, 1)  # bottlenecks in each backbone stage
    model.neck_widths = (128, 256, 512)  # the outputs at strides 8, 16 and 32
    model.neck_depth = 1
    model.bottom_up = True  # False ends the neck after its top-down pass
    # Or focus; patch, which goes straight to stride 4; or resnet, with its blocks to stride 16.
    model.stem = "conv"
    model.ghost = False  # GhostConv for every free-standing convolution but the stem
    model.deformable = False  # DCNv2 for the backbone's four strided convolutions
    model.backbone_block = "c3"  # or cg2, csbl, residual
    model.neck_block = "c3"  # or cg2, csbl, residual
    model.cbam = False  # CBAM before the pyramid
    model.pyramid = "sppf"  # or sppf_a, atpf, sppcsp, none
    model.attention = "ca"  # inside ATPF; or se, cbam, eca
    model.upsample = "nearest"  # or carafe
    model.fusion = "concat"  # or weighted_last (the last concatenation), bifpn (weighted sums)
    model.asff = False  # ASFF before the head
    model.head = "anchors"  # YOLOv5's; or anchor_free
    model.head_depth = 0  # anchor_free only: 3x3 convolutions before each level's output

    # The next two sections are for the head with anchors.
    config.anchors = anchors = ConfigDict()
    # (width, height) in pixels, three each for strides 8, 16 and 32.
    anchors.sizes = (
        ((10, 13), (16, 30), (33, 23)),
        ((30, 61), (62, 45), (59, 119)),
        ((116, 90), (156, 198), (373, 326)),
    )
    anchors.fit = True  # fit new ones when these cover 98% of the training boxes or less
    anchors.max_ratio = 4.0  # a box matches an anchor when both sides are within this factor

    config.loss = loss = ConfigDict()
    loss.box = 0.05
    loss.objectness = 1.0  # times (image area / 640²)
    loss.classes = 0.5  # times (classes / 80)

    config.anchor_free = anchor_free = ConfigDict()
    anchor_free.box = 2.5  # the gain of 1 - GIoU
    anchor_free.edges = 0.5  # of the distribution focal loss
    anchor_free.classes = 1.0
    anchor_free.focus = 0.0  # the quality focal loss's exponent; 0 is plain cross-entropy
    anchor_free.cells = 13  # each box takes this many cells: the best by score^a * IoU^b
    anchor_free.score_power = 1.0  # a
    anchor_free.iou_power = 6.0  # b

    config.optimiser = optimiser = ConfigDict()
    optimiser.method = "sgd"  # or muon: Muon for kernels, Adam for biases and batch-norm scales
    optimiser.learning_rate = 0.01
    optimiser.schedule = "yolov5"  # linear, once an epoch; or at every step: linear, cosine
    optimiser.final_fraction = 0.01  # the rate falls to this share of itself
    optimiser.offset_fraction = 0.1  # of the rate, for the layers that predict deformable offsets
    optimiser.momentum = 0.937  # Nesterov
    optimiser.weight_decay = 0.0005  # not on biases or batch-norm scales
    optimiser.nominal_batch = 64  # gradients are summed until about this many images are seen
    optimiser.clip_norm = 10.0
    optimiser.warmup_epochs = 3.0
    optimiser.warmup_min_steps = 100
    optimiser.warmup_momentum = 0.8
    optimiser.warmup_bias_rate = 0.1  # biases warm up from here, all else from 0
    optimiser.ema_decay = 0.9999
    optimiser.ema_ramp = 2000.0  # after update t the decay is ema_decay * (1 - exp(-t / ema_ramp))

    config.augment = augment = ConfigDict()
    augment.strength = _or_auto(1.0)  # multiplies mixup, scale, translate, rotate and the HSV keys
    augment.mosaic = 1.0  # probability
    augment.mixup = 0.0  # the probability of blending in a second view
    augment.calm_share = 0.0  # this last share of the run has only flips, colour and SSIE
    augment.scale = 0.5  # 1 ± this
    augment.translate = 0.1  # ± this share of the image
    augment.rotate = 0.0  # ± degrees
    augment.hue = 0.015  # each HSV channel is multiplied by 1 ± its value
    augment.saturation = 0.7
    augment.value = 0.4
    augment.flip_horizontal = 0.5  # probability
    augment.flip_vertical = 0.0  # probability
    augment.transpose = 0.0  # probability; with the flips, it makes quarter turns

    # Steel strip image enhancement: fixed variants of each training image.
    augment.ssie = ssie = ConfigDict()
    ssie.copies = 0  # variants beside the original; 0 is off, and the paper has 9
    ssie.crop = 0.5  # the probability of each operation in a variant
    ssie.translate = 0.5
    ssie.brightness = 0.5
    ssie.noise = 0.5
    ssie.rotate = 0.5
    ssie.mirror = 0.5
    ssie.cutout = 0.5
    ssie.equalise = 0.0  # histogram equalisation, which the paper only mentions

    # These are stored with the model, and serve validation, eval and predict alike.
    config.inference = inference = ConfigDict()
    inference.border = 16  # grey pixels on each side of image_size; a multiple of 16
    inference.nms_iou = 0.6
    inference.votes = 0  # box voting: a box keeps its score if this many agree with it; 0 is off
    inference.max_detections = 300
    # The score that predict needs. auto fits one for each class on the validation images.
    inference.threshold = _or_auto("auto")
    inference.recall = 0.0  # the share of each class's defects that auto must find; 0 is best F1
    return config
