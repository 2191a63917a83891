# Fine-tuning sized for a CPU: ResNet-18 at 128 pixels, for 400 steps. bf16 halves the time where the CPU has it.
arguments: >-
  --config images.yaml --model.backbone resnet18.tv_in1k --model.freeze_backbone false --model.backbone_lr_scale 0.03
  --data.image_size 128 --data.batch_size 16
  --data.eval_batch_size 32 --data.num_workers 0 --data.steps_per_epoch 50 --trainer.max_epochs 8
  --trainer.precision bf16-mixed --report false
scenarios:
  amazon→webcam: --data.source data/office31/amazon --data.target data/office31/webcam
methods:
  IDAL: --config method/idal.yaml --model.pyramid_width 64
  IDAL without the pyramid: --config method/idal.yaml --model.pyramid false
  CDAN: --config method/cdan.yaml
