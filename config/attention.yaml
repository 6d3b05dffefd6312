# Every parameter, at its default. Copy this file, and pass it as params_file:=PATH.
/**/attention:
  ros__parameters:
    image_topics: [camera/image_raw]
    output_namespaces: [""]
    model: default
    backend: auto
    camera_files: [""]
    detection_topics: [""]
    detection_sizes: [""]
    gaze_topics: [""]
    odometry_topic: ""
    depth_topics: [""]
    depth_model: ""
    threads: 0
    autostart: true
    smoothing: 0.2
    max_rate: 0.0
    overlay_width: 960
    overlay_opacity: 0.55
    silence_timeout: 1.0
