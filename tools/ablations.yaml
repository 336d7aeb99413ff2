# The comparisons of docs/ablations.md. A study's runs share `fit`, and each adds its own options.
# A study with `model` trains nothing. `start` names an earlier run whose weights its runs begin with.
studies:
  - title: X-LAN
    fit: --config zoo/xlan.yaml --model.width 128 --recipe.lr 3e-3
    runs:
      xlan_conventional: --model.encoder_blocks 0 --model.elu false --model.decoder_attention conventional
      xlan_xlinear: --model.encoder_blocks 0 --model.elu false
      xlan_blocks: --model.encoder_blocks 1 --model.elu false
      xlan_elu: --model.encoder_blocks 1 --model.elu true
      xlan_four_blocks: --model.encoder_blocks 4 --model.elu false
      xlan_four_elu: --model.encoder_blocks 4 --model.elu true
      xlan_xlinear_seed1: --model.encoder_blocks 0 --model.elu false --seed_everything 1
      xlan_xlinear_seed2: --model.encoder_blocks 0 --model.elu false --seed_everything 2
    claims:
      - [X-Linear attention in the decoder beats conventional attention, xlan_xlinear, xlan_conventional]
      - [One encoder block beats none, xlan_blocks, xlan_xlinear]
      - [Four encoder blocks beat none, xlan_four_blocks, xlan_xlinear]
      - [ELU beats ReLU with one encoder block, xlan_elu, xlan_blocks]
      - [ELU beats ReLU with four encoder blocks, xlan_four_elu, xlan_four_blocks]

  - title: GLIED
    fit: >-
      --config zoo/glied.yaml --model.width 128 --model.feed_forward_width 384 --model.dropout 0.1
      --recipe.lr 3e-3
    runs:
      glied_base: --model.base true
      glied_full: --model.base false
    claims:
      - [The full model beats the base model, glied_full, glied_base]

  - title: Position-Aware Transformer
    fit: >-
      --config zoo/pat.yaml --model.width 96 --model.feed_forward_width 256 --model.dropout 0.1
      --recipe.lr 3e-3
    runs:
      pat_full: --model.fusion true
      pat_no_fusion: --model.fusion false
      pat_no_positions: --model.positions false
    claims:
      - [Fusing a low level of the pyramid helps, pat_full, pat_no_fusion]
      - [Relative positions help, pat_full, pat_no_positions]

  - title: SCA-CNN
    fit: >-
      --config zoo/sca_cnn_cs.yaml --model.width 160 --model.word_width 160 --model.channels 128
      --model.dropout 0.15 --recipe.lr 3e-3
    runs:
      sca_cs: --model.order c-s
      sca_sc: --model.order s-c
      sca_s: --model.order s
      sca_c: --model.order c
    claims:
      - [Channel-wise attention alone beats spatial attention alone, sca_c, sca_s]
      - [Both (C-S) beat spatial attention alone, sca_cs, sca_s]
      - [Both (C-S) beat channel-wise attention alone, sca_cs, sca_c]
      - [C-S is a little better than S-C, sca_cs, sca_sc]

  - title: SCA-CNN's layers
    start: sca_cs
    subset: {train: 2000, val: 1000}
    # No dropout: one layer would draw the top map's once for each image, and two would at every word.
    fit: >-
      --init_partial --model.dropout 0 --data.batch_size 10 --recipe.optimizer adamw --recipe.lr 3e-4
      --recipe.schedule cosine --recipe.warmup_steps 10 --trainer.gradient_clip_val 0.5 --trainer.max_epochs 1
    runs:
      sca_one_layer: --model.layers 1
      sca_two_layers: --model.layers 2
    claims:
      - [Attending to two layers beats one, sca_two_layers, sca_one_layer]

  - title: Show and Tell
    model: show-tell-flickr8k
    runs:
      beam_1: --beam_size 1 --min_length 1
      beam_3: --beam_size 3 --min_length 1
      beam_5: --beam_size 5 --min_length 1
      beam_20: --beam_size 20 --min_length 1
    claims:
      - [A beam of 3 beats greedy decoding, beam_3, beam_1]
      - [A beam of 5 beats greedy decoding, beam_5, beam_1]
      - [A beam of 20 beats greedy decoding, beam_20, beam_1]

# One config with three seeds. A smaller gap than theirs between two trainings proves nothing.
seeds: [xlan_xlinear, xlan_xlinear_seed1, xlan_xlinear_seed2]
