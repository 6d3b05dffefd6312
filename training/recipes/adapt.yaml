# The default of `train adapt`: at most 2,000 frames are searched for hazards.
sampling: {max_frames: 2000, validation: 0.15}
decision: {views: 2}
