extends: weak_teacher.yaml
uncertainty: {enabled: true}
